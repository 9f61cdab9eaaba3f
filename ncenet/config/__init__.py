"""Typed settings: recipes for training, protocols for splitting data."""

from ncenet.config.loading import differences, load_config, load_protocol, overridden
from ncenet.config.schema import Config, Protocol

__all__ = ["Config", "Protocol", "differences", "load_config", "load_protocol", "overridden"]
