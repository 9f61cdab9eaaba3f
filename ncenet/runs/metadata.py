"""What a run was started with, and which differences from that would change its result."""

import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from pydantic import BaseModel

from ncenet.config import Config, differences
from ncenet.config.schema import is_file_method
from ncenet.version import __version__

FORMAT = 2  # Format 1 lacks the catalogue and some settings, and reads as it is.
LIBRARIES = ("torch", "torchvision", "timm", "accelerate", "numpy", "scikit-learn", "pillow")
# These change no result beyond rounding. The weights' path is free too, because their checksum is compared.
FREE_KEYS = {"cache.budget_gb", "cache.resident_gb", "checkpoint_seconds", "chunk_size", "compile", "backbone.weights"}


class RunMetadata(BaseModel):
    """run.json"""

    format: int = FORMAT
    config: Config
    data: str  # A benchmark's data folder, or the source that `fit` was given.
    data_checksum: str
    backbone_checksum: str
    hardware: str
    versions: dict[str, str]
    method_checksum: str = ""  # Of a method's own file.
    benchmark: str = ""  # Shared by data folders that differ only in their seed and class order. Empty after `fit`.
    base: str = ""  # The run that session 0's model came from, if any.

    @property
    def inputs(self) -> dict[str, str]:
        return inputs(self.data_checksum, self.backbone_checksum, self.method_checksum)


def inputs(data: str, backbone: str, method: str) -> dict[str, str]:
    """The checksums of what a run reads, by what to call a difference."""
    return {"other data": data, "other pretrained weights": backbone, "other code for the method": method}


def changes(config: Config, other: Config) -> dict[str, tuple[Any, Any]]:
    """The settings that give `config` another result than `other`. A method's file may move, like the weights."""
    free = FREE_KEYS | ({"method"} if is_file_method(config.method) and is_file_method(other.method) else set())
    return {key: values for key, values in differences(config, other).items() if key not in free}


def conflicts(config: Config, other: Config) -> list[str]:
    """Those as text, such as "seed=1, not 0"."""
    return in_words(changes(config, other))


def in_words(pairs: Mapping[str, tuple[Any, Any]]) -> list[str]:
    return [f"{key}={value}, not {instead}" for key, (value, instead) in pairs.items() if value != instead]


def installed_versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in LIBRARIES}
    return {"ncenet": __version__, "python": platform.python_version(), **libraries}
