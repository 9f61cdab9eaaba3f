"""A category's prototypes: the means of a few clusters of its images, with their sizes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ncenet.discovery.clusters import NONE, Clusters, group_sums
from ncenet.discovery.whitening import Matmul, WhitenedSpace, blocks

IMAGES_PER_PROTOTYPE = 30
MOST_PROTOTYPES = 8
SMALLEST_PROTOTYPE = 5


@dataclass(frozen=True)
class Prototypes:
    """All categories' prototypes, sorted by category. Categories are numbered from 0, with no gaps."""

    means: np.ndarray  # [prototypes, features]
    counts: np.ndarray
    owners: np.ndarray  # The category of each prototype.

    @classmethod
    def none(cls, width: int) -> Self:
        return cls(np.empty((0, width), np.float32), np.empty(0, np.int64), np.empty(0, np.int64))

    @property
    def categories(self) -> int:
        return int(self.owners[-1]) + 1 if len(self.owners) else 0

    def directions(self, space: WhitenedSpace) -> np.ndarray:
        return space.directions(self.means, self.counts)

    def cosines(self, points: np.ndarray, directions: np.ndarray, matmul: Matmul = np.matmul) -> np.ndarray:
        """Return [points, categories]: each point's cosine with the closest of each category's `directions`."""
        starts = np.searchsorted(self.owners, np.arange(self.categories))
        parts = (matmul(points[block], directions.T) for block in blocks(len(points), len(directions)))
        return np.concatenate([np.maximum.reduceat(part, starts, axis=1) for part in parts])

    def grown(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        space: WhitenedSpace,
        random: np.random.Generator,
        points: np.ndarray | None = None,
    ) -> Self:
        """Return the prototypes with more images added, of old or new categories. A larger category gets more of them.

        `points` are the features in `space`, if those are at hand.
        """
        points, directions = space.points(features) if points is None else points, self.directions(space)
        parts = []
        for category in range(max(self.categories, labels.max(initial=NONE) + 1)):
            old, rows = self.owners == category, np.flatnonzero(labels == category)
            kept = int(old.sum())
            wanted = int(np.clip((self.counts[old].sum() + len(rows)) // IMAGES_PER_PROTOTYPE, 1, MOST_PROTOTYPES))
            which = _divide(points[rows], directions[old], min(wanted - kept, len(rows) // SMALLEST_PROTOTYPE), random)
            sums, counts = group_sums(features[rows], which, max(kept, which.max(initial=0) + 1))
            sums[:kept] += self.means[old] * self.counts[old, None]
            counts[:kept] += self.counts[old]
            parts.append(((sums / counts[:, None]).astype(np.float32), counts, np.full(len(counts), category)))
        return type(self)(*map(np.concatenate, zip(*parts, strict=True)))


def _divide(points: np.ndarray, pinned: np.ndarray, more: int, random: np.random.Generator) -> np.ndarray:
    """Return each point's prototype: one of the `pinned` directions, or one of up to `more` new ones after them."""
    cosines = points @ pinned.T
    if more > 0:
        starts = points[random.choice(len(points), more, replace=False)]
        clusters = Clusters(points, (points @ starts.T).argmax(1))
        clusters = clusters.settled(cosines.max(1, initial=-np.inf), SMALLEST_PROTOTYPE, 8)
        cosines = np.hstack([cosines, clusters.cosines])
    if not cosines.size:
        return np.zeros(len(points), dtype=np.int64)
    which = cosines.argmax(1)
    added = which >= len(pinned)
    which[added] = len(pinned) + np.unique(which[added], return_inverse=True)[1]
    return which
