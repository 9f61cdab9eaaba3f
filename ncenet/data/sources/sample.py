"""What every source yields."""

from pathlib import Path
from typing import NamedTuple

from ncenet.data.images import MAX_BYTES, SUFFIXES, TOO_LARGE

TRAIN_NAMES = ("train", "training")
# The first of these that a source has is its test set.
TEST_NAMES = ("test", "testing", "val", "valid", "validation", "eval")


class Sample(NamedTuple):
    origin: str  # Where in the source it lies.
    label: tuple[int, str]  # Classes sort by this: the source's own class number (or 0), then the name, if any.
    test: bool
    content: bytes | OSError
    place: tuple[Path, int] | None = None  # The file and offset at which `content` can be read again.


def is_image(path: Path) -> bool:
    """By its name."""
    return path.suffix.lower() in SUFFIXES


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
    return Sample((path.relative_to(root) if root else path).as_posix(), (0, label), test, content, (path, 0))
