"""A session's cached tokens in the device's own memory, where a step finds them without the disk or the host."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ncenet.data.cache import Key
from ncenet.transfers import upload


class Resident:
    """It keeps the first `capacity` views that it is asked for. Epochs are shuffled, so no others would do better."""

    def __init__(self, capacity: int, shape: Sequence[int], device: torch.device) -> None:
        self._table = torch.empty((capacity, *shape), dtype=torch.float16, device=device)
        self._rows: dict[Key, int] = {}
        self._used = 0

    def fetch(self, keys: Sequence[Key], load: Callable[[np.ndarray], Tensor]) -> Tensor:
        """`load` gives the tokens at some positions in `keys`."""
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
