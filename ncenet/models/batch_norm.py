"""Batch normalisation over the global batch. torch's SyncBatchNorm runs on GPUs only."""

from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from ncenet.runtime import collectives
from ncenet.runtime.torch_internals import is_batch_norm


def span_ranks(model: nn.Module) -> None:
    """Make each batch norm layer of `model` use the global batch. All ranks must then run the model together."""
    if collectives.world_size() > 1:
        for layer in model.modules():
            if is_batch_norm(layer):
                layer.forward = MethodType(_forward, layer)


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    if not layer.training:
        return type(layer).forward(layer, inputs)
    values = inputs.to(torch.promote_types(inputs.dtype, torch.float32)).movedim(1, -1)
    others, own = tuple(range(values.ndim - 1)), values.shape[:-1].numel()
    # Squares are taken about each rank's own mean, because float32 would lose the variance in a difference of raw sums.
    centre = values.sum(others) / max(own, 1)
    moments = torch.stack([torch.full_like(centre, own), centre, (values - centre).square().sum(others)])
    counts, centres, squares = collectives.Rows.even(collectives.world_size()).gather(moments[None]).unbind(1)
    count = counts.sum(0)
    mean = (counts * centres).sum(0) / count
    variance = (squares + counts * (centres - mean).square()).sum(0) / count
    if layer.track_running_stats:
        with torch.no_grad():
            layer.num_batches_tracked += 1
            share = 1 / layer.num_batches_tracked if layer.momentum is None else layer.momentum
            layer.running_mean.lerp_(mean, share)
            layer.running_var.lerp_(variance * count / (count - 1), share)
    scale, shift = (layer.weight, layer.bias) if layer.affine else (1, 0)
    return ((values - mean) * ((variance + layer.eps).rsqrt() * scale) + shift).movedim(-1, 1).to(inputs.dtype)
