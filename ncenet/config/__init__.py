"""Typed settings: recipes for training, protocols for splitting data."""

from ncenet.config.effects import reads
from ncenet.config.loading import differences, flatten, load_config, load_protocol, method_settings, overridden
from ncenet.config.schema import Config, Protocol

__all__ = [
    "Config",
    "Protocol",
    "differences",
    "flatten",
    "load_config",
    "load_protocol",
    "method_settings",
    "overridden",
    "reads",
]
