"""What a back end differentiates: a method's encoder in chunks, then its losses over the whole batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ncenet.distributed import Rows
from ncenet.engine.runtime import Runtime
from ncenet.methods import Method

Chunk = Callable[[], Tensor]  # Brings some views' tokens to the device. It may be called twice.


@dataclass(frozen=True)
class Batch:
    """This rank's images: all their first views and then all their second, in chunks. Any further views are padding."""

    chunks: Sequence[Chunk]
    labels: Tensor | None
    rows: Rows


class Objective(nn.Module):
    """One layer that owns all the trained weights, with the method's own layers out of a back end's sight.

    ZeRO-3 fetches a layer's weights when that layer is called, and they are silently empty otherwise. The tail and the
    head read weights directly, and ranks may call them a different number of times, so all are fetched together.
    """

    def __init__(self, method: Method, runtime: Runtime) -> None:
        super().__init__()
        self.weights = method.weights()
        for name, weight in self.weights.items():
            self.register_parameter(name.replace(".", "/"), cast(nn.Parameter, weight))
        self._features, self._losses, self._autocast = method.encode, method.forward, runtime.autocast

    def forward(self, batch: Batch | None) -> dict[str, Tensor]:
        """The method's named losses. Without a batch, one that gives every weight a gradient of zero."""
        if batch is None:
            return {"total": 0 * torch.stack([weight.sum() for weight in self.parameters()]).sum()}
        # Only a chunk's features are kept. The backward pass encodes it again, apart from the last, where it starts.
        *earlier, last = batch.chunks
        parts = [checkpoint(self._encode, chunk, use_reentrant=False, preserve_rng_state=False) for chunk in earlier]
        parts.append(self._encode(last))
        images = batch.rows.counts[batch.rows.rank]
        features = [torch.cat(part)[: 2 * images].unflatten(0, (2, images)) for part in zip(*parts, strict=True)]
        with self._autocast():
            return self._losses(features, batch.labels, batch.rows)

    def _encode(self, chunk: Chunk) -> Sequence[Tensor]:
        tokens = chunk()
        with self._autocast():
            return self._features(tokens)
