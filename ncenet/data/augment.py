"""Resizing, cropping, flipping and normalising, in batches on the device."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import resize

from ncenet.data.views import Views

# Part of the token cache's key. Raise it with any change to the pixels that images.decode, views or this module give.
VERSION = 1


@dataclass(frozen=True)
class Augmenter:
    size: int
    crop: float
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def short_side(self) -> int:
        return round(self.size / self.crop)

    def __call__(self, images: Sequence[np.ndarray], views: Views, device: torch.device) -> Tensor:
        """uint8 [height, width, 3] images of any sizes to float32 [n, 3, size, size]."""
        by_shape = defaultdict(list)
        for position, image in enumerate(images):
            by_shape[image.shape].append(position)
        crops = torch.empty((len(images), 3, self.size, self.size), dtype=torch.uint8, device=device)
        for positions in by_shape.values():
            batch = torch.from_numpy(np.stack([images[position] for position in positions])).to(device)
            crops[positions] = self._crop(batch.permute(0, 3, 1, 2), views[np.array(positions)])
        mean, std = torch.tensor([self.mean, self.std], device=device)[:, :, None, None] * 255
        return crops.float().sub_(mean).div_(std)

    def _crop(self, batch: Tensor, views: Views) -> Tensor:
        # Flipping first is the same distribution, on fewer pixels.
        flips = torch.from_numpy(views.flips).to(batch.device)
        batch = torch.where(flips[:, None, None, None], batch.flip(3), batch)
        batch = resize(batch, [self.short_side], InterpolationMode.BICUBIC, antialias=True)
        windows = batch.unfold(2, self.size, 1).unfold(3, self.size, 1)  # [n, 3, tops, lefts, size, size]
        top, left = torch.from_numpy((views.places * windows.shape[2:4]).astype(np.int64)).to(batch.device).T
        return windows[torch.arange(len(batch), device=batch.device), :, top, left]
