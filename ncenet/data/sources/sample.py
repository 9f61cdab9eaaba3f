"""What every source yields."""

from pathlib import Path
from typing import NamedTuple

from ncenet.data.images import MAX_BYTES

TRAIN_NAMES = ("train", "training")
# The first of these that a source has is its test set.
TEST_NAMES = ("test", "testing", "val", "valid", "validation", "eval")


class Sample(NamedTuple):
    origin: str  # Where in the source it lies.
    label: tuple[int, str]  # Classes sort by this: the source's own class number (or 0), then the name.
    test: bool
    content: bytes | OSError


def from_file(root: Path, path: Path, label: str, test: bool) -> Sample:
    content: bytes | OSError
    try:
        if not path.is_file():
            raise OSError("missing, or not a regular file")
        with path.open("rb") as file:
            content = file.read(min(path.stat().st_size, MAX_BYTES + 1))
    except OSError as error:
        content = error
    return Sample(path.relative_to(root).as_posix(), (0, label), test, content)
