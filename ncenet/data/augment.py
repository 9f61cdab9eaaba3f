"""Resizing, cropping, flipping and normalising, in batches on the device."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import resize

from ncenet.config import schema
from ncenet.data.framing import framed
from ncenet.data.images import Decoding
from ncenet.data.views import CENTRE, Views
from ncenet.runtime.transfers import upload

# Part of the token cache's key. Increase it with any change that alters a view's pixels.
VERSION = 1
SHIFT_DIVISOR = 8  # The largest shift is the image's side divided by this: 4 of 32 pixels.


@dataclass(frozen=True)
class Augmenter:
    size: int
    crop: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    kind: str = "crop"
    whole: bool = False
    displayed: bool = False

    @classmethod
    def of(cls, config: schema.BackboneConfig, mean: Sequence[float], std: Sequence[float]) -> Self:
        _, whole, displayed = Decoding.of(config)
        return cls(config.image_size, config.crop, tuple(mean), tuple(std), config.augmentation, whole, displayed)

    @property
    def about(self) -> dict[str, object]:
        """Return the settings that go into the token cache's key. Options at their default are left out."""
        return {"version": VERSION} | {
            name: value for name, value in vars(self).items() if value not in ("crop", False)
        }

    @property
    def short_side(self) -> int:
        return schema.short_side(self.size, self.crop)

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.short_side, self.whole, self.displayed)

    def framed(self, pixels: np.ndarray) -> np.ndarray:
        """Return the image that views are cropped from. This runs on the host, once for all of an image's views."""
        return framed(pixels, self.size, self.short_side) if self.whole else pixels

    def __call__(self, images: Sequence[np.ndarray], views: Views, device: torch.device) -> Tensor:
        """Turn uint8 [height, width, 3] images from `framed` into normalised float32 views [n, 3, size, size]."""
        by_shape = defaultdict(list)
        for position, image in enumerate(images):
            by_shape[image.shape].append(position)
        crops = torch.empty((len(images), 3, self.size, self.size), dtype=torch.uint8, device=device)
        for positions in map(np.array, by_shape.values()):
            batch = upload(np.stack([images[position] for position in positions]), device)
            crops.index_copy_(0, upload(positions, device), self._crop(batch.permute(0, 3, 1, 2), views[positions]))
        mean, std = upload(np.array([self.mean, self.std], np.float32), device)[:, :, None, None] * 255
        return crops.float().sub_(mean).div_(std)

    def _crop(self, batch: Tensor, views: Views) -> Tensor:
        # Flipping before the resize gives the same distribution of views, and touches fewer pixels.
        flips = upload(views.flips, batch.device)
        batch = torch.where(flips[:, None, None, None], batch.flip(3), batch)
        batch = resize(batch, [self.short_side], InterpolationMode.BICUBIC, antialias=True)
        if self.kind == "shift":
            batch = F.pad(batch, [self.size // SHIFT_DIVISOR] * 4, "reflect")
        windows = batch.unfold(2, self.size, 1).unfold(3, self.size, 1)  # [n, 3, tops, lefts, size, size]
        top, left = upload((views.places[:, :2] * windows.shape[2:4]).astype(np.int64), batch.device).T
        crops = windows[torch.arange(len(batch), device=batch.device), :, top, left]
        return _zoom(crops, views) if self.kind == "zoom" else crops


def _zoom(squares: Tensor, views: Views) -> Tensor:
    """Apply a random resized crop of 0.5 to 1 of the area, with an aspect ratio from 3:4 to 4:3 where that fits."""
    down, across, area, shape = views.places.T
    area = np.where(views.numbers == CENTRE, 1, (1 + area) / 2)
    ratio = np.minimum(4 / 3, 1 / area) ** (2 * shape - 1)
    width, height, zero = np.sqrt(area * ratio), np.sqrt(area / ratio), np.zeros(len(area))
    boxes = np.array([[width, zero, (1 - width) * (2 * across - 1)], [zero, height, (1 - height) * (2 * down - 1)]])
    theta = upload(boxes.astype(np.float32), squares.device).permute(2, 0, 1)
    grid = F.affine_grid(theta, list(squares.shape), align_corners=False)
    return F.grid_sample(squares.float(), grid, padding_mode="border", align_corners=False).round().byte()
