"""What a run was started with, and which differences from that would change its result."""

import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from pydantic import BaseModel

from ncenet.config import Config, differences
from ncenet.config.schema import is_file_method
from ncenet.version import __version__

FORMAT = 3  # migrations.py reads the earlier formats.
LIBRARIES = ("torch", "torchvision", "timm", "accelerate", "numpy", "scikit-learn", "pillow")
# These change no result beyond rounding. The weights' path is free too, because their checksum is compared.
FREE_KEYS = {"cache.budget_gb", "cache.resident_gb", "checkpoint_seconds", "chunk_size", "compile", "backbone.weights"}


class RunMetadata(BaseModel):
    """The contents of run.json."""

    format: int = FORMAT
    config: Config
    data: str  # A benchmark's data folder, or the source that `fit` was given.
    data_checksum: str
    backbone_checksum: str
    hardware: str
    versions: dict[str, str]
    method_checksum: str = ""  # It is empty unless the method is in a user's file.
    benchmark: str = ""  # A hash of the protocol and the source, whatever the split's seed. It is empty after `fit`.
    base: str = ""  # The run that session 0's model came from, if any.
    class_token_only: bool = False  # Whether the feature is the class token even for a backbone that pools.

    @property
    def inputs(self) -> dict[str, str]:
        return inputs(self.data_checksum, self.backbone_checksum, self.method_checksum)


def inputs(data: str, backbone: str, method: str) -> dict[str, str]:
    """Return the checksums of what a run reads, each under the words for a mismatch."""
    return {"other data": data, "other pretrained weights": backbone, "other code for the method": method}


def changes(config: Config, other: Config) -> dict[str, tuple[Any, Any]]:
    """Return the settings that give `config` another result than `other`. A method's file may move freely."""
    free = FREE_KEYS | ({"method"} if is_file_method(config.method) and is_file_method(other.method) else set())
    return {key: values for key, values in differences(config, other).items() if key not in free}


def conflicts(config: Config, other: Config) -> list[str]:
    """Return the `changes` as text, such as "seed=1, not 0"."""
    return in_words(changes(config, other))


def in_words(pairs: Mapping[str, tuple[Any, Any]]) -> list[str]:
    return [f"{key}={value}, not {instead}" for key, (value, instead) in pairs.items() if value != instead]


def installed_versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in LIBRARIES}
    return {"ncenet": __version__, "python": platform.python_version(), **libraries}
