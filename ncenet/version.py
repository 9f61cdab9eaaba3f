"""The release, which run folders record."""

__version__ = "0.7.0"
