"""The settings under which a command opens a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ncenet.errors import NcenetError
from ncenet.files import full_name, user_path
from ncenet.outputs import printable
from ncenet.runtime.job import once

if TYPE_CHECKING:
    from ncenet.config import Config
    from ncenet.runs.metadata import RunMetadata
    from ncenet.runs.store import RunStore


def continued(run: "RunStore", config: "Config", data_checksum: str | None = None) -> "Config":
    """`config`, once it fits the run. Only its `auto` values come from the first rank: paths are each machine's own."""
    return config.settled_like(once(lambda: run.continued(config, data_checksum)))


def reopened(
    started: "Config", overrides: Mapping[str, Any], *also_free: str, options: Mapping[str, str] | None = None
) -> "Config":
    """A run's own settings, with those changes that leave its model valid.

    The files and downloads that they name must be in `overrides`, or trusted. `options` are how the command takes
    those keys, if not as `key=value`.
    """
    from ncenet.config import overridden, trust
    from ncenet.config.schema import is_file_method
    from ncenet.runs.metadata import FREE_KEYS, changes

    config, free = overridden(started, overrides), sorted({*FREE_KEYS, *also_free})
    if fixed := [key for key in changes(started, config) if key not in free]:
        raise NcenetError(f"{fixed[0]} was fixed when the run started. These can change: {', '.join(free)}.")
    named = {key.lower() for key in overrides}
    trust.check_settings(config, set(trust.KEYS) - named, options)
    if config.backbone.weights and not Path(config.backbone.weights).exists():
        way = (options or {}).get("backbone.weights", "backbone.weights=")
        raise NcenetError(f"The pretrained weights are not in {config.backbone.weights}. Give them with {way}FILE.")
    if is_file_method(config.method) and not Path(config.method).is_file():
        raise NcenetError(f"method={config.method} is not a file.")
    trust.remember_settings(config, named - {"method"})  # Code is trusted only by training with it.
    return config


def remember_data(data: str | Path) -> None:
    from ncenet.config import trust

    trust.remember("data", printable(full_name(data)))


def data_folder(record: "RunMetadata", given: str | Path | None = None) -> Path:
    """Where a benchmark's data lies: in the folder `given`, or in the run's own if the user has named that before."""
    from ncenet.config import trust

    if given:
        remember_data(given)
    elif not trust.is_remembered("data", record.data):
        raise NcenetError(
            f"The run folder asks to read the data in {record.data!r}, which you have not named before. "
            "If you trust that, name it yourself with `ncenet evaluate --data FOLDER`."
        )
    if not (place := user_path(given or record.data)).exists():
        raise NcenetError(f"The run's data is not in {place}. Give its folder with --data.")
    return place
