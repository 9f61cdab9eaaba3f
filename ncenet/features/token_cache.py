"""The token cache: the frozen trunk's output for each view of each image, on disk.

A store is a folder for one trunk and preprocessing, with two append-only files. Row i of `tokens.bin` belongs to record
i of `index.bin`, which is written after it and holds its CRC. So a killed process loses at most the rows that it was
writing, and a damaged row is detected and computed again. Writers share one lock; readers need none.
"""

import hashlib
import json
import math
import os
import re
import shutil
import struct
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
from filelock import FileLock
from zlib_ng.zlib_ng import crc32  # zlib's own gives the same values, but takes longer than reading the row.

from ncenet.files import LOCK, writing
from ncenet.progress import note

FORMAT = 1
GB = 10**9
RESERVE = 4 * GB  # Disk space that the cache always leaves free.
RECORD = struct.Struct("<16siI")  # Image digest, view number, CRC-32 of the row.
TOKENS, INDEX, ABOUT = "tokens.bin", "index.bin", "about.json"
Key = tuple[bytes, int]


def cache_root() -> Path:
    return Path(os.environ.get("NCENET_CACHE") or platformdirs.user_cache_path("ncenet")).expanduser()


class StoreSummary(NamedTuple):
    folder: Path
    about: dict[str, Any]
    views: int
    size: int


def list_stores(root: Path) -> list[StoreSummary]:
    summaries = []
    for folder in _store_folders(root):
        about = {}
        with suppress(OSError, ValueError):  # A store that has lost its about.json can still be listed and cleared.
            about = json.loads((folder / ABOUT).read_bytes())
        summaries.append(StoreSummary(folder, about, _size(folder / INDEX) // RECORD.size, _store_size(folder)))
    return summaries


def clear_stores(root: Path, stores: Sequence[StoreSummary]) -> None:
    """Delete stores. A run that is using one keeps its open files, and their disk space, until it ends."""
    for store in stores:
        with writing(root), FileLock(root / LOCK):
            shutil.rmtree(store.folder)


def _store_folders(root: Path) -> list[Path]:
    """List only the folders that the cache created, as NCENET_CACHE may name a folder that holds other things."""
    return sorted(path for path in root.glob("tokens-*") if re.fullmatch("tokens-[0-9a-f]{16}", path.name))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _store_size(folder: Path) -> int:
    return _size(folder / TOKENS) + _size(folder / INDEX)


class TokenStore:
    """An on-disk store of float16 rows of one `shape`, for the trunk and preprocessing that `about` describes.

    `budget` limits the total bytes of all stores under `root`.
    """

    def __init__(self, root: Path, about: Mapping[str, Any], shape: Sequence[int], budget: float) -> None:
        description = json.dumps({"format": FORMAT, "shape": list(shape), **about}, sort_keys=True, indent=1).encode()
        self.folder = root / f"tokens-{hashlib.sha256(description).hexdigest()[:16]}"
        self._root, self._budget, self._lock = root, budget, FileLock(root / LOCK)
        self._row_bytes = 2 * math.prod(shape)
        self._rows: dict[Key, int] = {}
        self._unchecked: dict[int, int] = {}  # The CRC of each row that this process has not read yet.
        self._count = 0
        self.growing = True
        self._files: tuple[FileIO, FileIO] | None = None
        self._closing = ExitStack()
        try:
            root.mkdir(parents=True, exist_ok=True)
            with self._lock:
                self.folder.mkdir(exist_ok=True)
                self._files = self._open(TOKENS), self._open(INDEX)
                if not (self.folder / ABOUT).exists():
                    (self.folder / ABOUT).write_bytes(description)
        except OSError as error:
            self._stop_growing(f"cannot be written ({error.strerror})")

    def close(self) -> None:
        self._closing.close()

    def lacks(self, keys: Sequence[Key]) -> np.ndarray:
        self._read_new_records()
        return np.array([key not in self._rows for key in keys], dtype=bool)

    def read(self, keys: Sequence[Key], out: np.ndarray) -> np.ndarray:
        """Copy the cached rows into `out`, and return the positions of the keys that are missing or damaged."""
        if not all(key in self._rows for key in keys):
            self._read_new_records()
        missing = []
        for position, key in enumerate(keys):
            row = self._rows.get(key)
            if row is not None:
                if self._read_row(row, out[position].data):
                    continue
                del self._rows[key]
            missing.append(position)
        return np.array(missing, dtype=np.int64)

    def write(self, keys: Sequence[Key], rows: np.ndarray) -> None:
        """Store as many rows as the budget and the disk allow. Failing to store a row is not an error."""
        if not self.growing or self._files is None:
            return
        tokens, index = self._files
        try:
            with self._lock:
                if not os.fstat(tokens.fileno()).st_nlink:  # Growing a deleted file would escape the budget.
                    return self._stop_growing("was cleared")
                self._sync_nfs()
                self._read_new_records()
                new = list({key: row for key, row in zip(keys, rows, strict=True) if key not in self._rows}.items())
                spare_budget = self._budget - sum(map(_store_size, _store_folders(self._root)))
                spare_disk = shutil.disk_usage(self._root).free - RESERVE
                room = max(0, int(min(spare_budget, spare_disk) // (self._row_bytes + RECORD.size)))
                # Both files append, so first cut off whatever a killed writer left behind.
                index.truncate(self._count * RECORD.size)
                tokens.truncate(self._count * self._row_bytes)
                for _, row in new[:room]:
                    _append(tokens, row.data)
                _append(index, b"".join(RECORD.pack(*key, crc32(row.data)) for key, row in new[:room]))
                self._sync_nfs()
            if room < len(new):
                reason = "has reached cache.budget_gb" if spare_budget < spare_disk else "is on a nearly full disk"
                self._stop_growing(reason)
        except OSError as error:
            self._stop_growing(f"cannot be written ({error.strerror})")

    def _read_row(self, row: int, out: memoryview) -> bool:
        """Read a row into `out`, and return whether it is intact.

        mmap is avoided: it would inflate resident memory, and crash if another process truncated the file.
        """
        assert self._files is not None
        self._files[0].seek(row * self._row_bytes)
        if self._files[0].readinto(out) != self._row_bytes:
            return False
        return row not in self._unchecked or self._unchecked.pop(row) == crc32(out)

    def _sync_nfs(self) -> None:
        """Open and close both files. NFS flushes this machine's writes on close, and shows others' writes on open."""
        for name in (TOKENS, INDEX):
            (self.folder / name).open("ab").close()

    def _open(self, name: str) -> FileIO:
        return self._closing.enter_context((self.folder / name).open("a+b", buffering=0))

    def _read_new_records(self) -> None:
        """Load the index records that any process has added since the last call."""
        if self._files is None:
            return
        tokens, index = self._files
        index.seek(self._count * RECORD.size)
        records = index.read()
        added = min(len(records) // RECORD.size, os.fstat(tokens.fileno()).st_size // self._row_bytes - self._count)
        if added <= 0:
            return
        for row, (image, view, crc) in enumerate(RECORD.iter_unpack(records[: added * RECORD.size]), self._count):
            self._rows[image, view] = row
            self._unchecked[row] = crc
        self._count += added

    def _stop_growing(self, reason: str) -> None:
        self.growing = False
        note(
            f"The token cache in {self._root} {reason}. Views that it lacks are computed at each use: "
            "the same result, more slowly. `ncenet cache` shows and clears it."
        )


def _append(file: FileIO, content: bytes | memoryview) -> None:
    rest = memoryview(content).cast("B")
    while rest:  # An unbuffered write may stop short.
        rest = rest[file.write(rest) :]
