"""The shrunk pixels of checked images, kept in a temporary file so that a command decodes each image once."""

import shutil
import tempfile
import threading
from contextlib import suppress
from typing import IO

import numpy as np

from ncenet.data.images import Decoding
from ncenet.runtime import launcher

DISK_SHARE = 0.25  # The pixels may take this share of the temporary folder's free space, which may be memory.


class Decoded:
    """An image that does not fit in `file` is decoded at each use, with the same result."""

    def __init__(self, file: IO[bytes], decoding: Decoding) -> None:
        self.decoding, self._file, self._lock = decoding, file, threading.Lock()
        self._room = DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free / launcher.local_processes()
        self._places: dict[bytes, tuple[int, tuple[int, ...]]] = {}

    def keep(self, digest: bytes, pixels: np.ndarray) -> None:
        """Store an image's pixels. All calls of this come before any call of `find`."""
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
