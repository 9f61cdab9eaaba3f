"""The forward pass of a step: the method's encoder in chunks, and then its losses over the whole batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ncenet.errors import NcenetError
from ncenet.methods import Losses, Method, Step
from ncenet.runtime.precision import Runtime
from ncenet.runtime.torch_internals import leaf_ids

Chunk = Callable[[], Tensor]  # It brings some views' tokens to the device. It may be called twice.


@dataclass(frozen=True)
class Batch:
    """This rank's images: all their first views and then any second ones, in chunks. Any further views are padding."""

    chunks: Sequence[Chunk]
    step: Step


class Objective(nn.Module):
    """One layer that owns all the trained weights, and hides the method's own layers from DDP and ZeRO.

    ZeRO-3 fetches a layer's weights when that layer is called, and they are silently empty otherwise. The tail and the
    head read weights directly, and ranks may call them a different number of times, so all are fetched together.
    """

    def __init__(self, method: Method, runtime: Runtime) -> None:
        super().__init__()
        self.weights = method.weights()
        for name, weight in self.weights.items():
            self.register_parameter(name.replace(".", "/"), cast(nn.Parameter, weight))
        self._features, self._autocast, self._views = method.encode, runtime.autocast, method.views
        self._base_losses, self._session_losses = method.base_losses, method.session_losses

    def forward(self, batch: Batch | None) -> Losses:
        """Return the method's named losses, or a total of zero if there is no batch."""
        losses = {"total": next(self.parameters()).new_zeros(())} if batch is None else self._losses(batch)
        if not isinstance(losses, dict) or "total" not in losses or any(loss.ndim for loss in losses.values()):
            raise NcenetError('A method\'s losses must be a dict of scalars, and one of them must be called "total".')
        # Back ends differ on a weight with no gradient: one process skips it, ZeRO decays it and DDP fails.
        reached = leaf_ids(losses["total"])
        unused = [weight.sum() for weight in self.parameters() if id(weight) not in reached]
        return losses | {"total": losses["total"] + 0 * torch.stack(unused).sum()} if unused else losses

    def _losses(self, batch: Batch) -> Losses:
        # Only a chunk's features are kept. The backward pass encodes it again, apart from the last, where it starts.
        *earlier, last = batch.chunks
        parts = [checkpoint(self._encode, chunk, use_reentrant=False, preserve_rng_state=False) for chunk in earlier]
        parts.append(self._encode(last))
        step, views = batch.step, self._views
        images = step.rows.counts[step.rows.rank]
        features = [torch.cat(p)[: views * images].unflatten(0, (views, images)) for p in zip(*parts, strict=True)]
        if step.labels is None:
            return self._session_losses(features, step)
        return self._base_losses(features, step.labels, step)

    def _encode(self, chunk: Chunk) -> Sequence[Tensor]:
        tokens = chunk()
        with self._autocast():
            return self._features(tokens)
