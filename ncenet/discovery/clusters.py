"""Clusters of unit vectors, and their statistics.

With hundreds of dimensions and few members, a cluster's mean is biased towards each of its own members. So every
statistic here leaves out a point's dot product with itself.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

NONE = -1  # The label of a point that is in no cluster.
MAX_SAMPLE = 150  # Separation is measured on at most this many members of each cluster.
CLOSE_QUANTILE = 0.95  # This quantile of the pairwise cosines stands for the closest pairs.


def group_sums(values: np.ndarray, labels: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of each group's rows, and each group's size. Rows labelled NONE are left out."""
    rows = np.flatnonzero(labels != NONE)
    members = sparse.csr_array((np.ones(len(rows), values.dtype), (labels[rows], rows)), shape=(groups, len(labels)))
    return members @ values, np.bincount(labels[rows], minlength=groups)


def relabelled(labels: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Replace each label `c` with `targets[c]`. NONE stays NONE."""
    return np.append(targets, NONE)[labels]


class Clusters:
    """An assignment of points to clusters. Clusters under `smallest` points are dissolved, and the rest renumbered."""

    def __init__(self, points: np.ndarray, labels: np.ndarray, smallest: int = 2) -> None:
        kept = np.bincount(labels + 1, minlength=1)[1:] >= smallest
        self.points, self.labels = points, relabelled(labels, np.where(kept, np.cumsum(kept) - 1, NONE))
        sums, self.counts = group_sums(points, self.labels, int(kept.sum()))
        # Cohesion is the square root of the mean cosine between two members. It estimates the length of the cluster's
        # true mean, so a direction is the sample mean divided by it.
        pairs = self.counts * (self.counts - 1)
        self.cohesion = np.sqrt(np.maximum((np.square(sums).sum(1) - self.counts) / pairs, 1e-3))
        self.directions = sums / (self.counts * self.cohesion)[:, None].astype(np.float32)

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def cosines(self) -> np.ndarray:
        """Return the cosines [points, clusters]. A member is compared with its cluster's other members only."""
        cosines = self.points @ self.directions.T
        rows = np.flatnonzero(self.labels != NONE)
        own = self.labels[rows]
        cosines[rows, own] = (cosines[rows, own] * self.counts[own] - 1 / self.cohesion[own]) / (self.counts[own] - 1)
        return cosines

    def separations(self, partners: int) -> np.ndarray:
        """Return separations [clusters, clusters]: 1 minus the ratio of the closest cosines across to those within.

        Two halves of one class have close neighbours across the cut, however far apart their means are. Each cluster is
        measured against its `partners` nearest clusters only, and the other entries are infinite.
        """
        cosines = self.directions @ self.directions.T
        np.fill_diagonal(cosines, -np.inf)
        members = [self.points[np.flatnonzero(self.labels == cluster)[:MAX_SAMPLE]] for cluster in range(len(self))]
        within = [_closeness((part @ part.T)[np.triu_indices(len(part), 1)]) for part in members]
        separations = np.full(cosines.shape, np.inf)
        for one, row in enumerate(cosines):
            for other in np.argsort(-row)[: min(partners, len(self) - 1)]:
                ratio = _closeness(members[one] @ members[other].T) / np.sqrt(within[one] * within[other])
                # Discount a small cluster beside a large one: it may be a rare, outlying subtype of the same class.
                small, large = sorted(self.counts[[one, other]])
                separations[one, other] = separations[other, one] = (
                    (1 - ratio) * small / (small + 3 + min(12, large / 12))
                )
        return separations

    def settled(self, rivals: np.ndarray, smallest: int, rounds: int) -> "Clusters":
        """Refine the clusters by up to `rounds` iterations of spherical k-means.

        `rivals` [points] is the cosine that a cluster must exceed to take each point. Other points are labelled NONE.
        """
        clusters = self
        for _ in range(rounds):
            if not len(clusters):
                break
            labels = np.where(clusters.cosines.max(1) > rivals, clusters.cosines.argmax(1), NONE)
            if np.array_equal(labels, clusters.labels):
                break
            clusters = Clusters(self.points, labels, smallest)
        return clusters


def _closeness(cosines: np.ndarray) -> float:
    rank = int(CLOSE_QUANTILE * (cosines.size - 1))
    return max(float(np.partition(cosines, rank, axis=None)[rank]), 1e-3)
