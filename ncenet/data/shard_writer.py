"""Writing plain WebDataset tars, and recording each image's offset for random access."""

import hashlib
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
    from webdataset import TarWriter

    offsets, sizes, digests = [], [], []
    with (root / path).open("w+b") as file:
        # A manifest's checksum covers every byte, so the headers and the order of members must never change.
        with TarWriter(file, user="", group="", mode=0o644, mtime=0, encoder=False) as writer:
            item: tuple[int, Entry] | None = first
            while item:
                key, entry = {"__key__": f"{item[0]:09d}"}, item[1]
                offsets.append(writer.tarstream.offset + tarfile.BLOCKSIZE)
                sizes.append(len(entry.content))
                digests.append(digest(entry.content).hex())
                writer.write(key | {entry.extension: entry.content})
                if entry.label is not None:
                    writer.write(key | {"cls": str(entry.label).encode()})
                item = next(rest, None) if len(sizes) < SHARD_IMAGES and writer.tarstream.offset < SHARD_BYTES else None
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        os.fsync(file.fileno())
        size = file.tell()
    return Shard(path=path, count=len(sizes), bytes=size, sha256=sha256, offsets=offsets, sizes=sizes, digests=digests)
