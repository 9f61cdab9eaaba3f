"""The description of a prepared data folder. docs/formats.md documents each field."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field

from ncenet.config import Protocol
from ncenet.errors import NcenetError, brief

MANIFEST = "manifest.json"
SOURCE = "source.txt"
NEEDS_DISPLAY = "needs-display.txt"
STAGING = ".staging"
FORMAT = 1


def session_split(session: int) -> str:
    return f"session-{session}"


def is_prepared(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and (folder / session_split(0)).is_dir()


class Shard(BaseModel):
    path: Annotated[str, Field(pattern=r"^[\w-]+/\d+\.tar$")]  # The pattern keeps the path inside the folder.
    count: int
    bytes: int
    sha256: str
    offsets: list[int]  # The byte offset of each image's content within the tar.
    sizes: list[int]
    digests: list[str]


class Split(BaseModel):
    count: int
    labels: list[int] | None  # None for incremental sessions.
    shards: list[Shard]


class SessionClasses(BaseModel):
    new_classes: list[int]


class Manifest(BaseModel):
    format: int = FORMAT
    protocol: Protocol
    seed: int
    classes: list[str]
    sessions: list[SessionClasses]
    splits: dict[str, Split]
    checksum: str = ""

    def benchmark(self, folder: Path) -> str:
        """Return a hash of the source and protocol, which is the same for every seed and class order.

        If `folder` does not record its source, return the manifest's checksum.
        """
        if not (folder / SOURCE).is_file():
            return self.checksum
        protocol = self.protocol.model_copy(update={"class_order": None})
        return _checksum({"protocol": protocol.model_dump(), "source": (folder / SOURCE).read_text().strip()})

    def sealed(self) -> Self:
        """Return a copy with the checksum filled in."""
        return self.model_copy(update={"checksum": _checksum(self.model_dump(mode="json"))})

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        if not path.is_file():
            raise NcenetError(f"{folder} has no {MANIFEST}. Make a data folder with `ncenet prepare`.")
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] != FORMAT:
                raise NcenetError(f"{folder} has data format {fields['format']}, which needs a newer ncenet.")
            if fields["checksum"] != _checksum(fields):
                raise ValueError("it does not match its checksum")
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise NcenetError(f"{path} is damaged ({brief(error)}). Prepare the data into a new folder.") from error


def _checksum(fields: dict[str, object]) -> str:
    """Hash all fields but the checksum. A manifest's fields cover the split and, through shard hashes, every image."""
    content = {key: value for key, value in fields.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
