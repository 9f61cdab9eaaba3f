"""The tail: a ViT's last blocks, which are trained. It maps the trunk's tokens to the model's feature."""

from typing import Any, Self

import timm.layers
import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.weak import WeakIdKeyDictionary

from ncenet.models.trunk import pass_size
from ncenet.runtime.torch_internals import tensors_to, version_of, without_layers

BlockCall = tuple[tuple[Any, ...], dict[str, Any]]  # What a model passes a block beside the tokens, such as rotations.
SHORTCUT_FOOTPRINT, BLOCK_FOOTPRINT = 4, 32
_STANDARDISED = WeakIdKeyDictionary()  # It maps live token tensors to their standardised copies.


class Pooling(nn.Module):
    """The end of a timm model whose feature is not its class token: a mean of patches, or attention over them."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.end = without_layers(vit)  # It keeps the model's own `forward_head`, and gets the layers that this calls.
        for name in ("attn_pool", "fc_norm", "head_drop"):
            setattr(self.end, name, getattr(vit, name, None))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.end.forward_head(tokens, pre_logits=True)


class Tail(nn.Module):
    """Parameters keep their timm names, such as blocks.11.attn.qkv.weight. The final norm and pooling stay frozen."""

    def __init__(
        self, blocks: dict[int, nn.Module], calls: list[BlockCall], norm: nn.Module, pooling: Pooling | None
    ) -> None:
        """Without `pooling`, the feature is the class token."""
        super().__init__()
        self.blocks = nn.ModuleDict({str(number): block for number, block in blocks.items()}).requires_grad_()
        self.norm, self.pooling = norm, pooling
        self.calls = calls

    def forward(self, tokens: Tensor) -> Tensor:
        """Map [n, tokens, width] to [n, width]."""
        device = tokens.device
        for position, (block, call) in enumerate(zip(self.blocks.values(), self.calls, strict=True), 1):
            if position == len(self.blocks) and self._uses_shortcut:
                return self.norm(class_token_forward(block, tokens))
            args, kwargs = tensors_to(call, device)
            tokens = block(_widen(tokens), *args, **kwargs)
        if self.pooling is not None:
            return _widen(self.pooling(self.norm(_widen(tokens))))
        return self.norm(_widen(tokens[:, 0]))

    @property
    def _uses_shortcut(self) -> bool:
        return self.pooling is None and any(map(has_class_token_shortcut, list(self.blocks.values())[-1:]))

    def leave_base(self) -> None:
        """Freeze nothing more after the base session: every session trains the same blocks."""

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode, because dropout would make the result depend on the number of ranks."""
        return super().train(False)

    def footprint(self) -> int:
        """Return a bound on the memory that a view needs in a step, in multiples of its float32 tokens."""
        attends = self.pooling is not None and self.pooling.end.attn_pool is not None
        return SHORTCUT_FOOTPRINT + BLOCK_FOOTPRINT * (len(self.blocks) - self._uses_shortcut + attends)


def mean_patch(tokens: Tensor, first_patch: int) -> Tensor:
    """Return the mean patch token as [n, width]. Tokens are standardised first, or a few large ones would dominate."""
    pieces = _standardise(tokens, 1e-6).split(pass_size(tokens.shape[1:], tokens.device))
    return torch.cat([piece[:, first_patch:].mean(1, dtype=torch.float32) for piece in pieces])


def _wide(tokens: Tensor) -> torch.dtype:
    """Cached tokens are float16, and the residual stream is at least float32."""
    return torch.promote_types(tokens.dtype, torch.float32)


def _widen(tokens: Tensor) -> Tensor:
    return tokens.to(_wide(tokens))


def _standardise(tokens: Tensor, eps: float) -> Tensor:
    """Give each token zero mean and unit variance, in the dtype that the matrix products will use.

    This is much of a step's memory traffic. So student and teacher share the result, and it is made in pieces that
    stay in a CPU's caches.
    """
    device, width = tokens.device, tokens.shape[-1:]
    if tokens.requires_grad or tokens.is_inference():  # Inference tensors have no version counter.
        return F.layer_norm(_widen(tokens), width, eps=eps)
    dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else _wide(tokens)
    key, made = (eps, dtype, version_of(tokens)), _STANDARDISED.setdefault(tokens, {})
    if key not in made:
        made[key], size = torch.empty_like(tokens, dtype=dtype), pass_size(tokens.shape[1:], device)
        for piece, out in zip(tokens.split(size), made[key].split(size), strict=True):
            out.copy_(F.layer_norm(_widen(piece), width, eps=eps))
    return made[key]


def has_class_token_shortcut(block: Any) -> bool:
    """Return whether `class_token_forward` gives the same result as this block."""
    return (
        type(block) is Block
        and type(block.norm1) in (nn.LayerNorm, timm.layers.LayerNorm)
        and block.norm1.bias is not None
        and type(block.attn) is timm.layers.Attention
        and isinstance(block.attn.k_norm, nn.Identity)
        and block.attn.gate is None
    )


def class_token_forward(block: Any, tokens: Tensor) -> Tensor:
    """Return `block(tokens)[:, 0]`, without forming keys or values.

    With X the standardised tokens, and g and b the norm's scale and shift, head h scores X (g * Wk_h^T q_h): the terms
    in b and in the key bias are equal for all tokens, and cancel in the softmax. The weights a sum to 1, so the head
    returns Wv_h (g * sum_j a_j X_j + b) + bv_h.
    """
    norm, attention = block.norm1, block.attn
    heads = attention.num_heads, attention.head_dim
    token, standardised = _widen(tokens[:, 0]), _standardise(tokens, norm.eps)
    w_query, w_key, w_value = attention.qkv.weight.unflatten(0, (3, *heads))  # Each [heads, head width, width].
    b_query, _, b_value = (0, 0, 0) if attention.qkv.bias is None else attention.qkv.bias.unflatten(0, (3, *heads))

    query = torch.einsum("nd,hed->nhe", norm(token), w_query) + b_query
    probes = torch.einsum("nhe,hed->nhd", attention.q_norm(query), w_key * (norm.weight * attention.scale))
    weights = (probes @ standardised.mT).softmax(-1, dtype=token.dtype)  # [n, heads, tokens]
    shift = (w_value * norm.bias).sum(-1) + b_value
    values = torch.einsum("nhd,hed->nhe", weights @ standardised, w_value * norm.weight) + shift

    token = token + block.ls1(attention.proj(attention.norm(values.flatten(1))))
    return token + block.ls2(block.mlp(block.norm2(token)))
