"""The frozen blocks, which student and teacher share and autograd never sees."""

import math
from typing import Any

import torch
from torch import Tensor, nn


class Trunk(nn.Module):
    """Images to the tokens that enter block `cut`. It is timm's own forward pass, on the model with its end removed."""

    def __init__(self, vit: Any, cut: int) -> None:
        super().__init__()
        vit.blocks, vit.norm = vit.blocks[:cut], nn.Identity()
        self.vit = vit
        self.half_type: torch.dtype | None = None

    def specialise(self, device: torch.device, dtype: torch.dtype, compiled: bool = False) -> None:
        """Move to `device` and hold the blocks' matrices in the form in which it multiplies `dtype` fastest.

        The residual stream and the norms stay in float32.
        """
        self.to(device)
        self.half_type = None if dtype == torch.float32 else dtype
        pack = can_pack(device, dtype) and not compiled
        for module in list(self.vit.blocks.modules()):
            for name, child in list(module.named_children()):
                if type(child) is nn.Linear:
                    child.to(dtype)
                    if pack and not _reads_weights(module):
                        setattr(module, name, PackedLinear(child))
            first, activation = getattr(module, "fc1", None), getattr(module, "act", None)
            if type(module).__name__ == "Mlp" and isinstance(first, PackedLinear) and _is_exact_gelu(activation):
                first.activation, module.act = "gelu", nn.Identity()
        for block in self.vit.blocks if compiled else ():
            block.compile()  # They are all alike, so one compilation serves them.

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, self.half_type, enabled=self.half_type is not None):
            return self.vit.forward_features(images)


class NoTrunk(nn.Identity):
    """Of a model that trains from its first layer."""

    def specialise(self, device: torch.device, dtype: torch.dtype, compiled: bool = False) -> None:
        """It has no weights."""


def pass_size(token_shape: tuple[int, ...], device: torch.device) -> int:
    """Views in one trunk pass: few enough to stay in a CPU's caches, or enough to fill a GPU."""
    values, most = (2**20, 128) if device.type == "cpu" else (2**24, 2048)
    return min(most, 2 ** max(0, round(math.log2(values / math.prod(token_shape)))))


class PackedLinear(nn.Module):
    """A linear layer on oneDNN, with its weight laid out once and its activation fused."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 2048)
        self.bias = linear.bias
        self.activation = "none"

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.packed.dtype)
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, self.activation, [], "none")


def can_pack(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether oneDNN's kernels exist and pay. In float32 without AVX-512, torch's own are a quarter faster."""
    instructions = torch.backends.cpu.get_cpu_capability()
    if device.type != "cpu" or not instructions.startswith("AVX") or not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.float32:
        return instructions == "AVX512"
    return dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _reads_weights(module: nn.Module) -> bool:
    """BEiT and EVA attention, and parallel blocks, use a layer's weight without calling the layer."""
    return type(module).__name__ not in {"Attention", "Mlp", "GluMlp", "SwiGLU"} or hasattr(module, "q_bias")


def _is_exact_gelu(activation: object) -> bool:
    return type(activation).__name__ == "GELU" and getattr(activation, "approximate", "none") == "none"
