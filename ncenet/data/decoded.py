"""The shrunk pixels of large files, kept from when they were checked, so that a command decodes a photo once."""

import shutil
import tempfile
import threading
from contextlib import suppress
from typing import IO

import numpy as np

from ncenet.data.images import Decoding
from ncenet.runtime import launcher

DISK_SHARE = 0.25  # Of what is free in the temporary folder, which may be memory.


class Decoded:
    """What does not fit in `file` is decoded at each use, with the same result."""

    def __init__(self, file: IO[bytes], decoding: Decoding) -> None:
        self.decoding, self._file, self._lock = decoding, file, threading.Lock()
        self._room = DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free / launcher.local_processes()
        self._places: dict[bytes, tuple[int, tuple[int, ...]]] = {}

    def keep(self, digest: bytes, pixels: np.ndarray) -> None:
        """All are kept before any is looked for."""
        offset = self._file.tell()
        with suppress(OSError):
            if offset + pixels.nbytes <= self._room and self._file.write(pixels.tobytes()) == pixels.nbytes:
                self._places[digest] = offset, pixels.shape

    def find(self, digest: bytes, decoding: Decoding) -> np.ndarray | None:
        if decoding != self.decoding or digest not in self._places:
            return None
        offset, shape = self._places[digest]
        with self._lock:
            self._file.seek(offset)
            return np.frombuffer(self._file.read(int(np.prod(shape))), np.uint8).reshape(shape)
