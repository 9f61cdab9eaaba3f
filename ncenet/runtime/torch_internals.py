"""Every private API of torch and Accelerate that ncenet uses.

Any release may change them, so each has a test in tests/runtime/test_torch_internals.py. They are looked up when
called, so that a change breaks only the feature that needs it.
"""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Tree = TypeVar("Tree")


def unit_rows(weight: Tensor) -> Tensor:
    """Normalise each row with the fused kernel of weight normalisation, which needs no temporary copies."""
    return torch._weight_norm(weight, weight.new_ones(len(weight), 1))


def pack_linear_weight(weight: Tensor) -> Tensor:
    """Lay a linear layer's weight out for oneDNN."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, 2048)


def packed_linear(inputs: Tensor, packed: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    """Apply a packed linear layer and its `activation`, "none" or "gelu", in one oneDNN kernel."""
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, activation, [], "none")


def onednn_has_bf16() -> bool:
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


def version_of(tensor: Tensor) -> int:
    """Return a counter that every in-place change of `tensor` raises."""
    return tensor._version


def tensors_to(tree: Tree, device: torch.device) -> Tree:
    """Move the tensors in nested tuples, lists and dicts to `device`."""
    from torch.utils._pytree import tree_map_only

    return tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), tree)


def without_layers(module: nn.Module) -> Any:
    """Return a shallow copy of `module` with its methods and plain attributes, but no layers, parameters or buffers."""
    shell = copy.copy(module)
    vars(shell).update(_parameters={}, _buffers={}, _modules={})
    return shell


def is_batch_norm(layer: nn.Module) -> bool:
    return isinstance(layer, nn.modules.batchnorm._BatchNorm)


def is_compile_error(error: BaseException) -> bool:
    """Return whether `error` is a failure of torch.compile."""
    from torch._dynamo.exc import ShortenTraceback

    return isinstance(error, ShortenTraceback)


def leaf_ids(loss: Tensor) -> set[int]:
    """Return the ids of the weights that `loss` depends on, by walking its autograd graph."""
    waiting: list[Any] = [loss.grad_fn]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def unscale_next_step(fused_optimizer: Any, scale: Tensor, overflowed: Tensor) -> None:
    """Make a fused optimiser divide its gradients by `scale`, and skip its step if `overflowed` is 1."""
    fused_optimizer.grad_scale, fused_optimizer.found_inf = scale, overflowed


def reset_accelerate() -> None:
    """Forget Accelerate's global settings, so that a new Accelerator may have others."""
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state()
