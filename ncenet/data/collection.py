"""A user's own images, read in place."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

import numpy as np

from ncenet.data.decoded import Decoded
from ncenet.data.images import DIGEST_BYTES, Decoding, digest
from ncenet.data.screening import screen
from ncenet.data.shards import ImageSet
from ncenet.data.sources import Sample, read_source
from ncenet.errors import NcenetError
from ncenet.files import public_name, writing
from ncenet.outputs import printable
from ncenet.progress import note

FEWEST_IMAGES, ENOUGH_IMAGES = 5, 10
LISTED = 10


class Collection(ImageSet):
    """The usable images of a source, in its order. `classes` is empty if they have no labels."""

    KIND, REPAIR = "file", "It changed while in use. Repeat the command."
    blank: Sequence[bool] = ()  # Which images show nothing. It is empty if blank ones were skipped.

    def __init__(self, samples: Iterable[Sample], spool: IO[bytes], decoded: Decoded) -> None:
        self.origins: list[str] = []
        self.skipped: dict[str, str] = {}
        self._places, labels, digests = [], [], []
        self._decoded = decoded
        for sample, content, checked in screen(samples, self.skipped, decoded.decoding):
            path, offset = sample.place or (Path(spool.name), spool.tell())
            if not sample.place:
                with writing(path):
                    spool.write(content)
                    spool.flush()
            self._places.append((path, offset, len(content)))
            self.origins.append(sample.origin)
            labels.append(sample.label)
            digests.append(digest(content))
            decoded.keep(digests[-1], checked.pixels)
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

    def pixels(self, index: int, decoding: Decoding) -> np.ndarray:
        kept = self._decoded.find(self.digests[index].tobytes(), decoding)
        return super().pixels(index, decoding) if kept is None else kept

    def file(self, index: int) -> Path | None:
        """Return an image's own file, or None if it is in a shard."""
        path = self._places[index][0]
        return path if path.as_posix() == self.origins[index] else None

    def distinct(self) -> Self:
        """Return one copy of each image, in an order set by content alone. Copies with two labels are skipped."""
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
        """A checksum of the images and their classes, which does not depend on their paths."""
        labels = None if self.labels is None else self.labels.tolist()
        return hashlib.sha256(self.digests.tobytes() + ascii((labels, self.classes)).encode()).hexdigest()


@contextmanager
def collect(samples: Iterable[Sample], source: str | Path, decoding: Decoding) -> Iterator[Collection]:
    """Decode and check every image of a source, and keep the shrunk pixels until the block ends.

    Only images that cannot be read again, such as those of a compressed shard, are copied to a temporary file.
    """
    with (
        tempfile.TemporaryDirectory(prefix="ncenet-") as scratch,
        Path(scratch, "spool").open("wb") as spool,  # Windows cannot open a NamedTemporaryFile a second time.
        tempfile.TemporaryFile(buffering=0) as pixels,
    ):
        found = Collection(samples, spool, Decoded(pixels, decoding))
        if not len(found):
            why = next((f" ({origin}: {reason})" for origin, reason in found.skipped.items()), "")
            raise NcenetError(f"{public_name(source)} has no usable image{why}.")
        _list_skipped(found.skipped)
        yield found


@contextmanager
def collect_labelled(source: str | Path, decoding: Decoding) -> Iterator[Collection]:
    """Collect the distinct training images of a labelled source, and check that each class has enough."""
    held_out = OSError("in the test set, which `fit` does not learn from")
    samples = (sample._replace(content=held_out) if sample.test else sample for sample in read_source(source))
    with collect(samples, source, decoding) as found:
        images = found.distinct()
        _list_skipped({origin: reason for origin, reason in images.skipped.items() if origin not in found.skipped})
        if images.labels is None or len(images.classes) < 2:
            raise NcenetError(
                f"{public_name(source)} has one class, '{images.classes[0]}'. It takes two or more to learn what sets "
                "classes apart. If the classes are folders inside that one, give it as the source."
            )
        sizes = np.bincount(images.labels, minlength=len(images.classes))
        problem = f"The class '{images.classes[sizes.argmin()]}' has {sizes.min()} different usable image(s)."
        if sizes.min() < FEWEST_IMAGES:
            raise NcenetError(f"{problem} Give it {ENOUGH_IMAGES} or more, or remove it.")
        if sizes.min() < ENOUGH_IMAGES:
            note(f"{problem} It will be learnt better from {ENOUGH_IMAGES} or more.")
        yield images


def _list_skipped(skipped: dict[str, str]) -> None:
    """Print a line for each reason, so that a common reason does not hide a rare one."""
    origins = defaultdict(list)
    for origin, reason in skipped.items():
        origins[reason].append(printable(origin))
    lines = [f"  {first}{f' and {len(rest)} more' if rest else ''}: {why}" for why, (first, *rest) in origins.items()]
    if lines:
        note("\n".join([f"Skipped {len(skipped)} file(s):", *lines[:LISTED], *["  ..."] * (len(lines) > LISTED)]))
