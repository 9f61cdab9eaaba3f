"""The one training loop, and the run folder, checkpoints and tracking around it."""
