"""FRoST's encoder: a ResNet-18 for small images, trained from scratch."""

from typing import Self

import torch
import torchvision
from torch import Tensor, nn


class ResNet(nn.Module):
    """ResNet-18 with a 3x3 stem and no max-pool. It takes the place of a ViT's tail, with pixels as its input."""

    WIDTH = 512

    def __init__(self) -> None:
        super().__init__()
        net = torchvision.models.resnet18()
        self.early = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1, bias=False), net.bn1, net.relu, net.layer1)
        self.late = nn.Sequential(net.layer2, net.layer3, net.layer4)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.late(self.early(images.contiguous(memory_format=torch.channels_last)))
        return maps.mean((2, 3), dtype=images.dtype)

    def leave_base(self) -> None:
        """Freeze the stem and the first stage, which only the base session trains."""
        self.early.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, but keep frozen layers in eval mode so that their batch statistics stay fixed."""
        super().train(mode)
        self.early.train(mode and next(self.early.parameters()).requires_grad)
        return self

    def footprint(self) -> int:
        """Return an upper bound on one view's memory in a training step, as a multiple of its float32 pixels."""
        return 512
