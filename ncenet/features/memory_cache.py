"""In-memory caches for a session's later epochs: tokens on the device or, with the token cache off, decoded images."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from ncenet.features.token_cache import Key
from ncenet.runtime.transfers import upload


class DeviceTokenCache:
    """Keeps the tokens of the first `capacity` views on the device. Epochs are shuffled, so eviction would not help."""

    def __init__(self, capacity: int, shape: Sequence[int], device: torch.device) -> None:
        self._table = torch.empty((capacity, *shape), dtype=torch.float16, device=device)
        self._rows: dict[Key, int] = {}
        self._used = 0

    def fetch(self, keys: Sequence[Key], load: Callable[[np.ndarray], Tensor]) -> Tensor:
        """Return the tokens for `keys`. `load` is called with the positions in `keys` that are not cached."""
        device = self._table.device
        rows = np.array([self._rows.get(key, -1) for key in keys], dtype=np.int64)
        tokens = self._table.index_select(0, upload(rows.clip(0), device))
        if len(absent := np.flatnonzero(rows < 0)):
            loaded, kept = load(absent), absent[: len(self._table) - self._used]
            self._table[self._used : self._used + len(kept)] = loaded[: len(kept)]
            self._rows |= {keys[position]: row for row, position in enumerate(kept, self._used)}
            self._used += len(kept)
            tokens.index_copy_(0, upload(absent, device), loaded)
        return tokens


class PixelCache:
    """Keeps decoded images until `room` bytes are used. A GPU trains on small images faster than they decode."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._kept: dict[bytes, np.ndarray] = {}

    def fetch(self, digests: Sequence[bytes], load: Callable[[np.ndarray], Iterable[np.ndarray]]) -> list[np.ndarray]:
        """Return the images for `digests`. `load` is called with the positions in `digests` that are not cached."""
        absent = np.flatnonzero([digest not in self._kept for digest in digests])
        loaded = {digests[position]: pixels for position, pixels in zip(absent.tolist(), load(absent), strict=True)}
        for digest, pixels in loaded.items():
            if pixels.nbytes <= self._room:
                self._kept[digest], self._room = pixels, self._room - pixels.nbytes
        return [loaded[digest] if digest in loaded else self._kept[digest] for digest in digests]
