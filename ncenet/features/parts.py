"""`Features`: the named parts of the vectors by which images are classified."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

PRETRAINED = "pretrained"  # The pretrained backbone's own feature, L2-normalised.
MEAN_PATCH = "mean_patch"  # The mean of the patch tokens that leave the trunk, L2-normalised.
TRAINED = "trained"  # The trained encoder's feature, L2-normalised.
UNNORMALISED = "unnormalised"  # The same before normalisation, as a method's head takes it.
FROZEN = (PRETRAINED, MEAN_PATCH)  # No training changes these.


@dataclass(frozen=True)
class Features:
    """Some images' features. The parts have one width and lie side by side, with any frozen ones first."""

    joined: np.ndarray  # [images, parts * width]
    parts: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.joined)

    def __getitem__(self, images: np.ndarray | slice) -> Self:
        return replace(self, joined=self.joined[images])

    def part(self, name: str) -> np.ndarray:
        """Return one part as [images, width]."""
        return np.split(self.joined, len(self.parts), axis=1)[self.parts.index(name)]

    @property
    def frozen(self) -> np.ndarray:
        """The frozen parts, side by side."""
        return self.joined[:, : sum(self.part(name).shape[1] for name in self.parts if name in FROZEN)]
