"""Writing plain WebDataset tars, and reading any image from them by its offset."""

import copy
import hashlib
import io
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ncenet.data.images import DIGEST_BYTES, decode, digest
from ncenet.data.manifest import Shard, Split
from ncenet.errors import NcenetError

SHARD_IMAGES = 5000
SHARD_BYTES = 512 * 2**20


class Entry(NamedTuple):
    content: bytes
    extension: str
    label: int | None


def write_shards(root: Path, split: str, entries: Iterable[Entry]) -> list[Shard]:
    """Write ROOT/SPLIT/000000.tar onwards. The same entries always give the same bytes."""
    (root / split).mkdir()
    shards: list[Shard] = []
    numbered = enumerate(entries)
    for first in numbered:
        shards.append(_write_shard(root, f"{split}/{len(shards):06d}.tar", first, numbered))
    return shards


def _write_shard(root: Path, path: str, first: tuple[int, Entry], rest: Iterator[tuple[int, Entry]]) -> Shard:
    offsets, sizes, digests = [], [], []
    with (root / path).open("w+b") as file:
        with tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as tar:
            item: tuple[int, Entry] | None = first
            while item:
                number, entry = item
                offsets.append(_add(tar, f"{number:09d}.{entry.extension}", entry.content))
                sizes.append(len(entry.content))
                digests.append(digest(entry.content).hex())
                if entry.label is not None:
                    _add(tar, f"{number:09d}.cls", str(entry.label).encode())
                item = next(rest, None) if len(sizes) < SHARD_IMAGES and tar.offset < SHARD_BYTES else None
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        os.fsync(file.fileno())
        size = file.tell()
    return Shard(path=path, count=len(sizes), bytes=size, sha256=sha256, offsets=offsets, sizes=sizes, digests=digests)


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> int:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    offset = tar.offset + tarfile.BLOCKSIZE
    tar.addfile(member, io.BytesIO(content))
    return offset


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
        """Of two labelled splits."""
        assert self.labels is not None and other.labels is not None
        both = copy.copy(self)
        both._places = self._places + other._places
        both.digests, both.labels = np.vstack([self.digests, other.digests]), np.append(self.labels, other.labels)
        return both

    def origin(self, index: int) -> str:
        """Where a person would look for an image."""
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
        """In bytes."""
        return sum(self._places[index][2] for index in indices)

    def pixels(self, index: int, short_side: int) -> np.ndarray:
        return decode(self.read(index), short_side)

    def _fault(self, path: Path, problem: str) -> NcenetError:
        return NcenetError(f"The {self.KIND} {path} {problem}. {self.REPAIR}")


def as_keys(digests: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(digests).view(f"S{DIGEST_BYTES}")[:, 0]
