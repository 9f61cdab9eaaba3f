"""Loading a backbone from timm, and cutting it into its trunk and its tail."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from ncenet.config import schema
from ncenet.data.augment import Augmenter
from ncenet.errors import NcenetError, brief, nearest
from ncenet.models.backbone import Backbone
from ncenet.models.resnet import ResNet
from ncenet.models.tail import BlockCall, Pooling, Tail
from ncenet.models.trunk import NoTrunk, Trunk
from ncenet.progress import note


def load_backbone(config: schema.BackboneConfig, pretrained: bool = True, class_token_only: bool = False) -> Backbone:
    """Return the backbone that `config` names. Weights that are not pretrained come from torch's global generator."""
    if config.name != schema.RESNET:
        return split_vit(create_vit(config, pretrained), config, class_token_only)
    shape = 3, config.image_size, config.image_size
    augmenter = Augmenter.of(config, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    return Backbone(
        NoTrunk(), ResNet().float(), augmenter, shape, ResNet.WIDTH, config.name, config.name, from_scratch=True
    )


def create_vit(config: schema.BackboneConfig, pretrained: bool = True) -> Any:
    """Return the whole timm model, frozen, at the configured image size."""
    name = config.name
    options: dict[str, Any] = {}
    known = timm.list_pretrained()
    if ":" not in name and not (name in known if "." in name else timm.is_model(name)):
        raise NcenetError(f"backbone.name={name} is not a timm model. Did you mean {nearest(name, known)}?")
    if config.weights and pretrained:
        if not Path(config.weights).is_file():
            raise NcenetError(f"backbone.weights={config.weights} is not a file.")
        options["pretrained_cfg_overlay"] = {"file": config.weights, "custom_load": config.weights.endswith(".npz")}
    if pretrained:
        note(f"Loading {name}.")
    try:
        vit = timm.create_model(name, pretrained=pretrained, num_classes=0, img_size=config.image_size, **options)
    except Exception as error:  # The hub client, its HTTP library and each weights format have their own types.
        if isinstance(error, TypeError) and "img_size" in str(error):
            raise _not_a_vit(name) from error
        model = f"{name} at {config.image_size} px"
        if options:
            raise NcenetError(f"{config.weights} does not load as the weights of {model}: {brief(error)}") from error
        if isinstance(error, RuntimeError | ValueError) and not isinstance(error, OSError):
            raise NcenetError(f"Cannot build {model}: {brief(error)}") from error
        raise NcenetError(
            f"Cannot download {name}: {brief(error)} "
            "Without a network, fetch its weights elsewhere and pass backbone.weights=FILE."
        ) from error
    if getattr(vit, "cls_token", None) is None or not all(hasattr(vit, part) for part in ("blocks", "norm")):
        raise _not_a_vit(name)
    return vit.float().eval().requires_grad_(False)


def split_vit(vit: Any, config: schema.BackboneConfig, class_token_only: bool = False) -> Backbone:
    """Cut `vit` into trunk and tail. A forward pass on a probe image shows how it calls its blocks, and checks the cut.

    With `class_token_only`, the feature is the class token even if the model pools, and registers count as patches.
    """
    blocks, size = list(vit.blocks), config.image_size
    cut = len(blocks) - config.trained_blocks
    if cut < 0:
        raise NcenetError(f"backbone.trained_blocks={config.trained_blocks}, but {config.name} has {len(blocks)}.")
    patch = max(getattr(getattr(vit, "patch_embed", None), "patch_size", (1,)))
    if size % patch:
        raise NcenetError(f"backbone.image_size={size} is not a multiple of {config.name}'s patch size, {patch}.")

    inputs: list[BlockCall] = []
    hooks = [
        block.register_forward_pre_hook(lambda _, args, kwargs: inputs.append((args, kwargs)), with_kwargs=True)
        for block in blocks[cut:]
    ]
    probe = torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0)).to(vit.cls_token.dtype)
    last_tokens = vit.forward_features(probe)
    expected = vit.forward_head(last_tokens, pre_logits=True)
    for hook in hooks:
        hook.remove()
    weights_checksum = _checksum((name, tensor) for name, tensor in vit.named_parameters() if "pos" not in name)
    pooling = None if _close(last_tokens[:, 0], expected) else Pooling(vit)
    first_patch = getattr(vit, "num_prefix_tokens", 1)
    if class_token_only:
        expected, pooling, first_patch = last_tokens[:, 0], None, 1
    elif pooling is not None or first_patch != 1:
        weights_checksum = hashlib.sha256(f"{weights_checksum} with its own feature".encode()).hexdigest()

    calls = [(args[1:], kwargs) for args, kwargs in inputs]
    tail = Tail(dict(enumerate(blocks[cut:], cut)), calls, vit.norm, pooling)
    trunk = Trunk(vit, cut)
    with torch.no_grad():
        tokens = trunk(probe)
        # CaiT and XCiT bring in their class token after the blocks, so the trunk's output is not a block's input.
        if not all(_close(tokens, args[0]) for args, _ in inputs[:1]) or not _close(tail(tokens), expected):
            raise _not_a_vit(config.name)
    if expected.shape[1:] != tokens.shape[2:]:
        raise NcenetError(f"backbone.name={config.name} gives a feature of another width than its tokens have.")
    augmenter = Augmenter.of(config, vit.pretrained_cfg["mean"], vit.pretrained_cfg["std"])
    checksums = _checksum(trunk.state_dict().items()), weights_checksum
    return Backbone(trunk, tail, augmenter, tokens.shape[1:], tokens.shape[-1], *checksums, first_patch)


def _close(actual: Tensor, expected: Tensor) -> bool:
    return actual.shape == expected.shape and bool((actual - expected).norm() <= 1e-3 * expected.norm())


def _not_a_vit(name: str) -> NcenetError:
    return NcenetError(f"backbone.name={name} is not a ViT with a class token that passes through all its blocks.")


def _checksum(tensors: Iterable[tuple[str, Tensor | nn.Parameter]]) -> str:
    checksum = hashlib.sha256()
    for name, tensor in tensors:
        checksum.update(name.encode())
        checksum.update(tensor.detach().contiguous().numpy().data)
    return checksum.hexdigest()
