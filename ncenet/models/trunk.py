"""The trunk: a ViT's frozen blocks. Student and teacher share it, and it runs without autograd."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ncenet.runtime import torch_internals


class Trunk(nn.Module):
    """Maps images to the tokens that enter block `cut`, by timm's own forward pass without the later blocks."""

    def __init__(self, vit: Any, cut: int) -> None:
        super().__init__()
        vit.blocks, vit.norm = vit.blocks[:cut], nn.Identity()
        self.vit = vit
        self.half_type: torch.dtype | None = None

    def specialise(self, device: torch.device, dtype: torch.dtype, compiled: bool = False) -> None:
        """Move to `device`, and convert the blocks' matrices to the layout that is fastest there for `dtype`.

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
    """The trunk of a model that trains from its first layer."""

    def specialise(self, device: torch.device, dtype: torch.dtype, compiled: bool = False) -> None:
        """Do nothing, as there are no weights."""


def pass_size(token_shape: tuple[int, ...], device: torch.device) -> int:
    """Return the views in one trunk pass: few enough to stay in a CPU's caches, or enough to fill a GPU."""
    values, most = (2**20, 128) if device.type == "cpu" else (2**24, 2048)
    return min(most, 2 ** max(0, round(math.log2(values / math.prod(token_shape)))))


class PackedLinear(nn.Module):
    """A linear layer on oneDNN, with its weight laid out once and its activation fused."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch_internals.pack_linear_weight(linear.weight.detach())
        self.bias = linear.bias
        self.activation = "none"

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.packed.dtype)
        return torch_internals.packed_linear(inputs, self.packed, self.bias, self.activation)


def can_pack(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether oneDNN is available and faster. In float32 without AVX-512, torch's own kernels are."""
    instructions = torch.backends.cpu.get_cpu_capability()
    if device.type != "cpu" or not instructions.startswith("AVX") or not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.float32:
        return instructions == "AVX512"
    return dtype == torch.bfloat16 and torch_internals.onednn_has_bf16()


def _reads_weights(module: nn.Module) -> bool:
    """BEiT and EVA attention, and parallel blocks, use a layer's weight without calling the layer."""
    return type(module).__name__ not in {"Attention", "Mlp", "GluMlp", "SwiGLU"} or hasattr(module, "q_bias")


def _is_exact_gelu(activation: object) -> bool:
    return type(activation).__name__ == "GELU" and getattr(activation, "approximate", "none") == "none"
