"""The losses. Each takes this rank's features and returns a scalar; `Rows` makes it span the global batch."""
