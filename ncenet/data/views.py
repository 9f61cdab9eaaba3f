"""Choosing the images of each step, and the crop and flip of each view.

Every function here depends on its arguments alone, and never on the rank, the batch or earlier random draws.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

CENTRE = -1  # The view number of the centre crop.


def epoch_order(count: int, seed: int, session: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, session, epoch]).permutation(count)


@dataclass(frozen=True)
class Views:
    """The augmentation parameters of n views, each of one image."""

    indices: np.ndarray  # [n]: the image's index in an ImageSet.
    numbers: np.ndarray  # [n]: which of the image's views this is. With its digest, this keys the token cache.
    places: np.ndarray  # [n, 4] in [0, 1): the crop's vertical and horizontal position, and a zoom's area and shape.
    flips: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(self.indices[chosen], self.numbers[chosen], self.places[chosen], self.flips[chosen])


def centre_views(indices: np.ndarray) -> Views:
    count = len(indices)
    return Views(indices, np.full(count, CENTRE), np.full((count, 4), 0.5), np.zeros(count, dtype=bool))


def fixed_views(digests: np.ndarray, indices: np.ndarray, numbers: np.ndarray) -> Views:
    """Return the views that are cached. They depend on image content alone, so all seeds and protocols share them.

    Flipping alternates with the view number, so that even two cached views cover both orientations.
    """
    image = identities(digests, indices)
    return Views(indices, numbers, _places(_hash(image, numbers)), (_below(image, 2) + numbers) % 2 == 1)


def training_views(digests: np.ndarray, indices: np.ndarray, cached: int, seed: int, session: int, epoch: int) -> Views:
    """Return two views of each image: all first views, then all second views.

    If `cached` is 0 they are drawn afresh. Otherwise they are two of the image's `cached` fixed views.
    """
    second = np.repeat([0, 1], len(indices))
    indices = np.tile(indices, 2)
    draw = _hash(identities(digests, indices), seed, session, epoch)
    if cached:
        start, gap = _below(_hash(draw, 0), cached), 1 + _below(_hash(draw, 1), cached - 1)
        return fixed_views(digests, indices, (start + second * gap) % cached)
    view = _hash(draw, second)
    return Views(indices, second, _places(view), _below(_hash(view, 2), 2) == 1)


def identities(digests: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return a uint64 for each image: the first 8 bytes of its digest."""
    return digests[indices, :8].view("<u8")[:, 0]


def _places(state: np.ndarray) -> np.ndarray:
    # Hash word 2 is taken by the flip.
    return np.stack([_below(_hash(state, axis), 2**24) / 2**24 for axis in (0, 1, 3, 4)], axis=1)


def _hash(state: np.ndarray, *words: int | np.ndarray) -> np.ndarray:
    """Mix each word into uint64 states with the SplitMix64 finaliser."""
    for word in words:
        state = (state ^ np.asarray(word).astype(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> 31)
    return state


def _below(state: np.ndarray, limit: int) -> np.ndarray:
    return (state % np.uint64(limit)).astype(np.int64)
