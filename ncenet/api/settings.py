"""The settings under which a command opens a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ncenet.engine.job import once
from ncenet.errors import NcenetError

if TYPE_CHECKING:
    from ncenet.config import Config
    from ncenet.engine.run_folder import RunFolder


def continued(run: "RunFolder", config: "Config", data_checksum: str | None = None) -> "Config":
    """`config`, once it fits the run. Only the precision comes from the first rank: paths are each machine's own."""
    return config.model_copy(update={"precision": once(lambda: run.continued(config, data_checksum).precision)})


def reopened(started: "Config", overrides: Mapping[str, Any], weights: str, method: str, *also_free: str) -> "Config":
    """A run's own settings, with those changes that leave its model valid.

    `weights` and `method` are how the command is told where those files have moved.
    """
    from ncenet.config import overridden
    from ncenet.config.schema import is_file_method
    from ncenet.engine.record import FREE_KEYS, changes

    config, free = overridden(started, overrides), sorted({*FREE_KEYS, *also_free})
    if fixed := [key for key in changes(started, config) if key not in free]:
        raise NcenetError(f"{fixed[0]} was fixed when the run started. These can change: {', '.join(free)}.")
    if config.backbone.weights and not Path(config.backbone.weights).exists():
        raise NcenetError(f"The pretrained weights are not in {config.backbone.weights}. Give them with {weights}.")
    if is_file_method(config.method) and not Path(config.method).is_file():
        raise NcenetError(f"The run's method is not in {config.method}. Give its file with {method}.")
    return config
