"""The frozen trunk, the trained tail and the projection head."""
