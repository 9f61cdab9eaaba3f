"""Groups of unit vectors. With hundreds of dimensions and few members, a plain mean mostly resembles its own members,
so every statistic here leaves out a point's product with itself."""

from functools import cached_property

import numpy as np
from scipy import sparse

NONE = -1  # The label of a point that is in no cluster.
SAMPLE = 150
CLOSEST = 0.95  # The quantile of cosines that stands for the most alike images.


def group_sums(values: np.ndarray, labels: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The sum of each group's rows, and their number."""
    rows = np.flatnonzero(labels != NONE)
    members = sparse.csr_array((np.ones(len(rows), values.dtype), (labels[rows], rows)), shape=(groups, len(labels)))
    return members @ values, np.bincount(labels[rows], minlength=groups)


def relabelled(labels: np.ndarray, fates: np.ndarray) -> np.ndarray:
    """Each cluster's points get its entry of `fates`. Those in no cluster stay so."""
    return np.append(fates, NONE)[labels]


class Clusters:
    """Clusters of fewer than `smallest` points are dissolved, and the rest are numbered from 0."""

    def __init__(self, points: np.ndarray, labels: np.ndarray, smallest: int = 2) -> None:
        kept = np.bincount(labels + 1, minlength=1)[1:] >= smallest
        self.points, self.labels = points, relabelled(labels, np.where(kept, np.cumsum(kept) - 1, NONE))
        sums, self.counts = group_sums(points, self.labels, int(kept.sum()))
        # The root of the mean cosine between two members: the length of the mean of endlessly many.
        pairs = self.counts * (self.counts - 1)
        self.cohesion = np.sqrt(np.maximum((np.square(sums).sum(1) - self.counts) / pairs, 1e-3))
        self.directions = sums / (self.counts * self.cohesion)[:, None].astype(np.float32)

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def cosines(self) -> np.ndarray:
        """[points, clusters]. A member is compared with the others in its cluster."""
        cosines = self.points @ self.directions.T
        rows = np.flatnonzero(self.labels != NONE)
        own = self.labels[rows]
        cosines[rows, own] = (cosines[rows, own] * self.counts[own] - 1 / self.cohesion[own]) / (self.counts[own] - 1)
        return cosines

    def separations(self, partners: int) -> np.ndarray:
        """[clusters, clusters]: by what share the closest images across two clusters are less alike than within.

        Two halves of one class meet somewhere, however far apart their means are. Only each cluster's closest
        `partners` are measured, and other entries are infinite.
        """
        cosines = self.directions @ self.directions.T
        np.fill_diagonal(cosines, -np.inf)
        members = [self.points[np.flatnonzero(self.labels == cluster)[:SAMPLE]] for cluster in range(len(self))]
        within = [_closeness((part @ part.T)[np.triu_indices(len(part), 1)]) for part in members]
        separations = np.full(cosines.shape, np.inf)
        for one, row in enumerate(cosines):
            for other in np.argsort(-row)[: min(partners, len(self) - 1)]:
                link = _closeness(members[one] @ members[other].T) / np.sqrt(within[one] * within[other])
                # A class's rare kinds lie far out, so a small cluster is less separate from a large one than it looks.
                small, large = sorted(self.counts[[one, other]])
                separations[one, other] = separations[other, one] = (
                    (1 - link) * small / (small + 3 + min(12, large / 12))
                )
        return separations

    def settled(self, rivals: np.ndarray, smallest: int, rounds: int) -> "Clusters":
        """Spherical k-means, in which a point stays out unless a cluster beats the cosine that it has in `rivals`."""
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
    rank = int(CLOSEST * (cosines.size - 1))
    return max(float(np.partition(cosines, rank, axis=None)[rank]), 1e-3)
