"""Which images a step sees, and how each is cropped and flipped.

Everything here is a function of its arguments alone: never of the rank, the batch or what was drawn before.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

CENTRE = -1


def epoch_order(count: int, seed: int, session: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, session, epoch]).permutation(count)


@dataclass(frozen=True)
class Views:
    """One view of each of some images."""

    indices: np.ndarray  # Into an ImageSet.
    numbers: np.ndarray  # Which of an image's views: with its digest, the key in the token cache.
    places: np.ndarray  # [n, 4] in [0, 1): how far down and across the crop lies, and a zoom's area and shape.
    flips: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(self.indices[chosen], self.numbers[chosen], self.places[chosen], self.flips[chosen])


def centre_views(indices: np.ndarray) -> Views:
    count = len(indices)
    return Views(indices, np.full(count, CENTRE), np.full((count, 4), 0.5), np.zeros(count, dtype=bool))


def fixed_views(digests: np.ndarray, indices: np.ndarray, numbers: np.ndarray) -> Views:
    """The views that are cached. They depend on an image's content alone, so every seed and protocol shares them.

    An image's views are flipped by turns, so that even two of them cover both sides.
    """
    image = identities(digests, indices)
    return Views(indices, numbers, _places(_hash(image, numbers)), (_below(image, 2) + numbers) % 2 == 1)


def training_views(digests: np.ndarray, indices: np.ndarray, cached: int, seed: int, session: int, epoch: int) -> Views:
    """Two views of each image, all the first ones and then all the second: fresh, or two of its `cached` fixed ones."""
    second = np.repeat([0, 1], len(indices))
    indices = np.tile(indices, 2)
    draw = _hash(identities(digests, indices), seed, session, epoch)
    if cached:
        start, gap = _below(_hash(draw, 0), cached), 1 + _below(_hash(draw, 1), cached - 1)
        return fixed_views(digests, indices, (start + second * gap) % cached)
    view = _hash(draw, second)
    return Views(indices, second, _places(view), _below(_hash(view, 2), 2) == 1)


def identities(digests: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """A uint64 for each image, from its content."""
    return digests[indices, :8].view("<u8")[:, 0]


def _places(state: np.ndarray) -> np.ndarray:
    return np.stack([_below(_hash(state, axis), 2**24) / 2**24 for axis in (0, 1, 3, 4)], axis=1)  # 2 is the flip.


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
