"""The `Sample` record that every source yields."""

import gzip
import io
import zlib
from pathlib import Path
from typing import NamedTuple, Self

from ncenet.data.images import MAX_BYTES, TOO_LARGE


class Sample(NamedTuple):
    origin: str  # The file's path or key within the source.
    label: tuple[int, str]  # The source's own class number (or 0), and the class name. Classes sort by this.
    test: bool
    content: bytes | OSError  # The file's bytes, or the reason that it is skipped.
    place: tuple[Path, int] | None = None  # The file and offset at which `content` can be read again.

    def unzipped(self) -> Self:
        """Return the sample with its content decompressed, if it is a file such as a.jpg.gz."""
        if not (isinstance(self.content, bytes) and self.origin.lower().endswith(".gz")):
            return self
        try:
            with gzip.open(io.BytesIO(self.content)) as file:
                return self._replace(content=file.read(MAX_BYTES + 1), place=None)
        except (OSError, EOFError, zlib.error) as error:
            return self._replace(content=OSError(error))


def unused(origin: str, reason: str, label: str = "") -> Sample:
    """Return a sample that records a skipped file. If `label` is given, that class must have other, usable images."""
    return Sample(origin, (0, label), False, OSError(reason))


def origin_of(path: Path, root: Path | None) -> str:
    return (path.relative_to(root) if root else path).as_posix()


def from_file(path: Path, label: str = "", test: bool = False, root: Path | None = None) -> Sample:
    content: bytes | OSError
    try:
        if path.is_dir():
            raise OSError("a folder that cannot be read")
        if not path.is_file():
            raise OSError("missing, or not a regular file")
        if path.stat().st_size > MAX_BYTES:
            raise OSError(TOO_LARGE)
        content = path.read_bytes()
    except OSError as error:
        content = error
    return Sample(origin_of(path, root), (0, label), test, content, (path, 0)).unzipped()
