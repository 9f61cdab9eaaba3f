"""A backbone as a frozen trunk and a trained tail: a timm ViT cut in two, or a ResNet that is all tail."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # These import timm and torchvision, which checking a method's config should not wait for.
    from ncenet.data.augment import Augmenter
    from ncenet.models.resnet import ResNet
    from ncenet.models.tail import Tail
    from ncenet.models.trunk import NoTrunk, Trunk


@dataclass(frozen=True)
class Backbone:
    trunk: "Trunk | NoTrunk"
    tail: "Tail | ResNet"  # It keeps its initial weights. Methods train copies of it.
    augmenter: "Augmenter"
    token_shape: tuple[int, ...]
    width: int  # The width of the tail's feature.
    trunk_checksum: str  # It covers every tensor that the trunk's output depends on.
    weights_checksum: str  # It leaves out position embeddings, whose resampled values vary by CPU in the last bit.
    first_patch: int = 1  # The tokens before this one are the class token and any registers.
    from_scratch: bool = False
