"""Reading any image from the shards by its offset."""

import copy
from pathlib import Path
from typing import Self

import numpy as np

from ncenet.data.images import DIGEST_BYTES, Decoding, decode, digest
from ncenet.data.manifest import Split
from ncenet.errors import NcenetError


class ImageSet:
    """Random access to one split. Each shard's size is checked on opening, and each image's digest on reading."""

    KIND, REPAIR = "shard", "Copy it again, or repeat the `ncenet prepare` command to restore it."

    def __init__(self, root: Path, split: Split) -> None:
        self.labels = None if split.labels is None else np.array(split.labels, dtype=np.int64)
        digests = bytes.fromhex("".join(item for shard in split.shards for item in shard.digests))
        self.digests = np.frombuffer(digests, np.uint8).reshape(-1, DIGEST_BYTES)
        self._places: list[tuple[Path, int, int]] = []
        for shard in split.shards:
            path = root / shard.path
            if not path.is_file():
                raise self._fault(path, "is missing")
            if (size := path.stat().st_size) != shard.bytes:
                problem = "truncated" if size < shard.bytes else "damaged"
                raise self._fault(path, f"is {problem}: it has {size} bytes, not {shard.bytes}")
            self._places += [(path, *place) for place in zip(shard.offsets, shard.sizes, strict=True)]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        part = copy.copy(self)
        part._places = [self._places[index] for index in chosen]
        part.digests, part.labels = self.digests[chosen], None if self.labels is None else self.labels[chosen]
        return part

    def __add__(self, other: Self) -> Self:
        """Concatenate two labelled splits."""
        assert self.labels is not None and other.labels is not None
        both = copy.copy(self)
        both._places = self._places + other._places
        both.digests, both.labels = np.vstack([self.digests, other.digests]), np.append(self.labels, other.labels)
        return both

    def origin(self, index: int) -> str:
        """Return where a person would find an image."""
        path, offset, _ = self._places[index]
        return f"{path.parent.name}/{path.name}, byte {offset}"

    @property
    def keys(self) -> np.ndarray:
        """The digests, each as one value that sorts and compares."""
        return as_keys(self.digests)

    def read(self, index: int) -> bytes:
        path, offset, size = self._places[index]
        try:
            with path.open("rb", buffering=0) as file:
                file.seek(offset)
                content = file.read(size)
        except OSError as error:
            raise self._fault(path, f"cannot be read: {error.strerror}") from error
        if digest(content) != self.digests[index].tobytes():
            raise self._fault(path, f"is damaged: the image at byte {offset} fails its checksum")
        return content

    def size(self, indices: np.ndarray) -> int:
        """Return the total size of some images' files in bytes."""
        return sum(self._places[index][2] for index in indices)

    def pixels(self, index: int, decoding: Decoding) -> np.ndarray:
        return decode(self.read(index), decoding)

    def _fault(self, path: Path, problem: str) -> NcenetError:
        return NcenetError(f"The {self.KIND} {path} {problem}. {self.REPAIR}")


def as_keys(digests: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(digests).view(f"S{DIGEST_BYTES}")[:, 0]
