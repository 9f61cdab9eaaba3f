"""The typed settings of a run and of a data protocol. ncenet/recipes resolves a run's settings from its recipe."""

from ncenet.config.parsing import differences, flatten, load_protocol, overridden
from ncenet.config.schema import Config, Protocol

__all__ = ["Config", "Protocol", "differences", "flatten", "load_protocol", "overridden"]
