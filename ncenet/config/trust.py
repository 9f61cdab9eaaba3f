"""Deciding whether to use a file or a download that a run folder names. Anyone may have written that folder.

Each thing that the user has named in a command leaves an empty file in their own state folder.
"""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

from ncenet.config.schema import RESNET, Config, is_file_method
from ncenet.errors import NcenetError

# Any run may download the backbones of the shipped recipes.
BACKBONES = (
    "vit_base_patch14_dinov2.lvd142m",
    "vit_small_patch14_dinov2.lvd142m",
    "vit_base_patch16_224.dino",
    "vit_small_patch16_224.dino",
    RESNET,
)
KEYS = ("method", "backbone.name", "backbone.weights")


def remember(*facts: str) -> None:
    """Record that the user named something. If the state folder is read-only, they must name it again next time."""
    with suppress(OSError):
        _mark(facts).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _mark(facts).touch()


def is_remembered(*facts: str) -> bool:
    with suppress(OSError):
        return _mark(facts).exists()
    return False


def remember_settings(config: Config, keys: Collection[str] = KEYS) -> None:
    """Record that the user chose the values of these keys."""
    for key, value in _needing_trust(config).items():
        if key in keys:
            remember(key, value)
            if key == "method":
                remember(key, value, method_checksum(config))


def check_settings(config: Config, keys: Collection[str], options: Mapping[str, str] | None = None) -> None:
    """Refuse those `keys` whose values this user never chose. `options` maps a key to its flag, for the message."""
    asked = {key: value for key, value in _needing_trust(config).items() if key in keys}
    refused = {key: value for key, value in asked.items() if not _is_trusted(config, key, value)}
    if refused:
        actions = {
            "method": "run the code in {}, which is missing or is not as you trained with it",
            "backbone.name": "download the model {}, which you have not named before",
            "backbone.weights": "read the weights in {}, which you have not named before",
        }
        wishes = ", and to ".join(actions[key].format(repr(value)) for key, value in refused.items())
        ways = " and ".join(
            (options or {}).get(key, f"{key}=") + ("NAME" if "name" in key else "FILE") for key in refused
        )
        raise NcenetError(f"The run folder asks to {wishes}. If you trust that, name it yourself with {ways}.")


def method_checksum(config: Config) -> str:
    return hashlib.sha256(Path(config.method).read_bytes()).hexdigest() if is_file_method(config.method) else ""


def _is_trusted(config: Config, key: str, value: str) -> bool:
    if not is_remembered(key, value):
        return False
    # A method's path counts as well as its bytes, because it may import the files beside it.
    return key != "method" or (Path(value).is_file() and is_remembered(key, value, method_checksum(config)))


def _needing_trust(config: Config) -> dict[str, str]:
    name, weights = config.backbone.name, config.backbone.weights
    # With local weights, only a name such as hf-hub:OWNER/MODEL fetches anything.
    fetched = ":" in name or not (weights or name in BACKBONES)
    values = config.method if is_file_method(config.method) else None, name if fetched else None, weights
    return {key: value for key, value in zip(KEYS, values, strict=True) if value}


def _mark(facts: tuple[str, ...]) -> Path:
    return platformdirs.user_state_path("ncenet") / "trusted" / hashlib.sha256(ascii(facts).encode()).hexdigest()
