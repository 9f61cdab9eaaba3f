"""A user's own images, read where they lie."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

import numpy as np

from ncenet.data.decoded import Decoded
from ncenet.data.images import DIGEST_BYTES, digest
from ncenet.data.screening import screen
from ncenet.data.shards import ImageSet
from ncenet.data.sources import Sample, read_source
from ncenet.errors import NcenetError
from ncenet.files import writing
from ncenet.outputs import printable
from ncenet.progress import note

FEWEST_IMAGES, ENOUGH_IMAGES = 5, 10
LISTED = 10


class Collection(ImageSet):
    """The usable images of a source, in its order. `classes` is empty if they have no labels."""

    KIND, REPAIR = "file", "It changed while in use. Repeat the command."

    def __init__(self, samples: Iterable[Sample], spool: IO[bytes], decoded: Decoded) -> None:
        self.origins: list[str] = []
        self.skipped: dict[str, str] = {}
        self._places, labels, digests = [], [], []
        self._decoded = decoded
        for sample, (content, _, pixels) in screen(samples, self.skipped, decoded.short_side):
            path, offset = sample.place or (Path(spool.name), spool.tell())
            if not sample.place:
                with writing(path):
                    spool.write(content)
                    spool.flush()
            self._places.append((path, offset, len(content)))
            self.origins.append(sample.origin)
            labels.append(sample.label)
            digests.append(digest(content))
            if pixels is not None:
                decoded.keep(digests[-1], pixels)
        self.digests = np.frombuffer(b"".join(digests), np.uint8).reshape(-1, DIGEST_BYTES)
        numbers = {label: number for number, label in enumerate(sorted(set(labels))) if label[1]}
        self.classes = [printable(name) for _, name in numbers]
        self.labels = np.array([numbers[label] for label in labels]) if numbers else None

    def __getitem__(self, chosen: np.ndarray) -> Self:
        part = super().__getitem__(chosen)
        part.origins = [self.origins[index] for index in chosen]
        return part

    def origin(self, index: int) -> str:
        return self.origins[index]

    def pixels(self, index: int, short_side: int) -> np.ndarray:
        kept = self._decoded.find(self.digests[index].tobytes(), short_side)
        return super().pixels(index, short_side) if kept is None else kept

    def file(self, index: int) -> Path | None:
        """None for an image in a shard."""
        path = self._places[index][0]
        return path if path.as_posix() == self.origins[index] else None

    def distinct(self) -> Self:
        """One of each image, in an order that depends on content alone. Copies that differ in label are skipped."""
        _, first, same = np.unique(self.keys, return_index=True, return_inverse=True)
        if self.labels is None:
            return self[first]
        disputed = np.isin(same, same[self.labels != self.labels[first][same]])
        part = self[first[~disputed[first]]]
        reason = "the same image is in two classes"
        part.skipped = self.skipped | {self.origins[index]: reason for index in np.flatnonzero(disputed)}
        return part

    @property
    def checksum(self) -> str:
        """Of the images and their classes, wherever they lie."""
        labels = None if self.labels is None else self.labels.tolist()
        return hashlib.sha256(self.digests.tobytes() + ascii((labels, self.classes)).encode()).hexdigest()


@contextmanager
def collect(samples: Iterable[Sample], source: str | Path, short_side: int) -> Iterator[Collection]:
    """Check every image, for use at `short_side`.

    Only those with no file to go back to, as in a compressed shard, are copied.
    """
    with tempfile.NamedTemporaryFile(prefix="ncenet-") as spool, tempfile.TemporaryFile(buffering=0) as pixels:
        found = Collection(samples, spool, Decoded(pixels, short_side))
        if not len(found):
            why = next((f" ({origin}: {reason})" for origin, reason in found.skipped.items()), "")
            raise NcenetError(f"{source} has no usable image{why}.")
        _list_skipped(found.skipped)
        yield found


@contextmanager
def collect_labelled(source: str | Path, short_side: int) -> Iterator[Collection]:
    """The distinct training images of a source, once each class is known to have enough."""
    with collect((sample for sample in read_source(source) if not sample.test), source, short_side) as found:
        images = found.distinct()
        _list_skipped({origin: reason for origin, reason in images.skipped.items() if origin not in found.skipped})
        if images.labels is None or len(images.classes) < 2:
            raise NcenetError(f"{source} has one class. It takes two or more to learn what sets classes apart.")
        sizes = np.bincount(images.labels, minlength=len(images.classes))
        problem = f"The class '{images.classes[sizes.argmin()]}' has {sizes.min()} different usable image(s)."
        if sizes.min() < FEWEST_IMAGES:
            raise NcenetError(f"{problem} Give it {ENOUGH_IMAGES} or more, or remove it.")
        if sizes.min() < ENOUGH_IMAGES:
            note(f"{problem} It will be learnt better from {ENOUGH_IMAGES} or more.")
        yield images


def _list_skipped(skipped: dict[str, str]) -> None:
    if skipped:
        lines = [f"  {origin}: {reason}" for origin, reason in list(skipped.items())[:LISTED]]
        note("\n".join([f"Skipped {len(skipped)} file(s):", *lines, *["  ..."] * (len(skipped) > LISTED)]))
