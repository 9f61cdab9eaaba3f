"""Writing plain WebDataset tars, with the offset of each image."""

import hashlib
import io
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ncenet.data.images import digest
from ncenet.data.manifest import Shard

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
