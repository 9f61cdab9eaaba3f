"""The settings under which a command reopens a run: the run's own, with the changes that the user may make."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ncenet.config import Config, overridden, trust
from ncenet.config.schema import is_file_method
from ncenet.errors import NcenetError
from ncenet.files import full_name, user_path
from ncenet.outputs import printable
from ncenet.runs.metadata import FREE_KEYS, RunMetadata, changes


def reopened_config(
    started: Config, overrides: Mapping[str, Any], *also_free: str, options: Mapping[str, str] | None = None
) -> Config:
    """Return a run's own settings with `overrides`, which must leave its model valid.

    Any file or download that the run names must be in `overrides`, or already trusted. `options` maps a key to the
    command's own flag for it, for messages.
    """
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
    trust.remember("data", printable(full_name(data)))


def data_folder(metadata: RunMetadata, given: str | Path | None = None) -> Path:
    """Return a benchmark's data folder: the one `given`, or the run's own if the user has named that before."""
    if given:
        remember_data(given)
    elif not trust.is_remembered("data", metadata.data):
        raise NcenetError(
            f"The run folder asks to read the data in {metadata.data!r}, which you have not named before. "
            "If you trust that, name it yourself with `ncenet evaluate --data FOLDER`."
        )
    if not (place := user_path(given or metadata.data)).exists():
        raise NcenetError(f"The run's data is not in {place}. Give its folder with --data.")
    return place
