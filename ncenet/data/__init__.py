"""From a source of images to shards, and from shards to augmented views and cached tokens."""
