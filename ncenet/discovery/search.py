"""Finding the new categories in a batch, with the known categories' prototypes held fixed."""

import heapq
from typing import NamedTuple

import numpy as np

from ncenet.discovery.clusters import NONE, Clusters, group_sums, relabelled
from ncenet.discovery.whitening import blocks, nearest, neighbours

NEIGHBOURS = 10
SEED_RANGE = 1000, 8000  # The fewest and the most neighbourhoods that are tried as cluster seeds.
SEED_POINTS = 512  # A seed starts with at most this many points.
MAX_CLUSTERS = 1500
# Very compact labelled classes give an outlier threshold that a new class could barely reach, so the search caps it.
MAX_OUTLIER_THRESHOLD = 0.3
MIN_COHESION = 0.85  # A cluster whose cohesion is below this fraction of the outlier threshold is dropped.
NEAREST_CLUSTERS = 3  # Each cluster's separation is measured from this many of its nearest clusters.
STANDARD_ERRORS = 1.5
GAIN_WEIGHT = 0.5
# In a large batch, the novelty of a cluster of this size is halved. Small clusters can look novel by selection alone.
HALF_NOVELTY_SIZE = 30
PRUNED_SHARE = 0.25  # One round prunes up to this fraction of the surplus clusters.


class Thresholds(NamedTuple):
    """The two thresholds that a cluster must pass. `calibration` estimates them from the labelled classes."""

    novelty: float  # A cluster with less novelty is dissolved.
    separation: float  # Two clusters with less separation are merged.


class Search:
    """A search for new categories among one batch's whitened unit vectors, `points`.

    `prototypes` are the known prototypes' directions, and `sizes` the number of images behind each. A new category
    needs at least `smallest` points.
    """

    def __init__(
        self, points: np.ndarray, prototypes: np.ndarray, sizes: np.ndarray, outlier_threshold: float, smallest: int
    ) -> None:
        self.points, self.prototypes, self.sizes, self.smallest = points, prototypes, sizes, smallest
        self.outlier_threshold = outlier_threshold
        self.nearest_prototype, self.fit = nearest(points, prototypes)  # `fit` is the cosine with that prototype.
        # A cluster must beat this cosine to take a point. The lower bound stops outliers from forming a category just
        # because no known prototype fits them.
        self.rivals = np.maximum(self.fit, min(outlier_threshold, MAX_OUTLIER_THRESHOLD))

    def find(self, thresholds: Thresholds, count: int | None, random: np.random.Generator) -> np.ndarray:
        """Return each point's new category, or NONE.

        Too many clusters are proposed. The weakest are then merged or dissolved until `count` are left or, if `count`
        is None, until all pass both thresholds.
        """
        clusters = self.propose(count or 0, random)
        while len(clusters) > (count or 0):
            separations = clusters.separations(NEAREST_CLUSTERS)
            novel, apart = self.novelty(clusters) / thresholds.novelty, separations.min(1) / thresholds.separation
            novel[clusters.cohesion < MIN_COHESION * self.outlier_threshold] = 0
            # Fragments of one class are merged first: each alone may be too small to show that it is new.
            margins = np.where(apart < 1, apart - 1e6, np.minimum(novel, apart))
            weakest = np.argsort(margins, kind="stable")[: max(1, int(PRUNED_SHARE * (len(clusters) - (count or 0))))]
            if count is None:
                weakest = weakest[margins[weakest] < 1]
            if not len(weakest):
                break
            targets = np.arange(len(clusters))
            touched: set[int] = set()
            for weak in weakest:
                partner = separations[weak].argmin() if apart[weak] < max(1, novel[weak]) else NONE
                if not {weak, partner} & touched:
                    targets[weak] = partner
                    touched |= {weak, partner} - {NONE}
            clusters = self.settle(relabelled(clusters.labels, targets))
        return self._pad_to_count(clusters.labels, count or 0)

    def _pad_to_count(self, labels: np.ndarray, count: int) -> np.ndarray:
        """Add categories until there are `count`, as the user may give a higher count than the search finds.

        Each starts around the point that the known prototypes fit worst, among the unassigned points or, if those are
        too few, in the largest cluster.
        """
        for category in range(labels.max() + 1, count):
            rows = np.flatnonzero(labels == NONE)
            if len(rows) < self.smallest:
                rows = np.flatnonzero(labels == np.bincount(labels[labels != NONE]).argmax())
            closest = np.argsort(self.points[rows] @ -self.points[rows[self.fit[rows].argmin()]], kind="stable")
            labels[rows[closest[: min(self.smallest, max(1, len(rows) - 1))]]] = category
        return labels

    def novelty(self, clusters: Clusters) -> np.ndarray:
        """Return each cluster's novelty: how far it would pull the known prototypes nearest to its members.

        A point's pull is its residual from its nearest prototype, projected on the cluster's direction. Pulls are
        averaged over all points of those prototypes, less a margin for sampling error. If the cluster is only a subtype
        of a known category, the other points pull the opposite way and the average is near zero. A rare class barely
        moves a prototype that has many points, so the cosine that its members gain from the cluster counts too.
        """
        prototypes, assigned = np.unique(self.nearest_prototype, return_inverse=True)
        pulls = clusters.cosines - self.fit[:, None] * (self.prototypes[prototypes] @ clusters.directions.T)[assigned]
        sums, totals = group_sums(pulls, assigned, len(prototypes))
        square_sums, _ = group_sums(np.square(pulls), assigned, len(prototypes))
        inside = clusters.labels != NONE
        members = np.zeros(sums.shape)
        np.add.at(members, (assigned[inside], clusters.labels[inside]), 1)
        shares = members / clusters.counts  # [prototypes, clusters]
        weights = shares / totals[:, None]
        mean = (weights * sums).sum(0)
        variance = np.maximum((weights * square_sums).sum(0) - mean**2, 0)
        error = np.sqrt(variance * ((1 / self.sizes[prototypes] + 1 / totals) @ shares**2))
        own = clusters.labels[inside]
        gain = np.bincount(own, clusters.cosines[inside, own] - self.rivals[inside]) / clusters.counts
        half_size = min(HALF_NOVELTY_SIZE, len(self.points) ** 0.5)
        return (mean - STANDARD_ERRORS * error + GAIN_WEIGHT * gain) * clusters.counts / (clusters.counts + half_size)

    def propose(self, count: int, random: np.random.Generator) -> Clusters:
        """Propose more clusters than are needed, by greedily taking the neighbourhood mean that adds most cosine."""
        points, size = self.points, min(NEIGHBOURS, self.smallest + 2, len(self.points))
        labels, best = np.full(len(points), NONE), self.rivals.copy()
        if len(points) < self.smallest:
            return Clusters(points, labels)
        seeds = random.permutation(len(points))[: np.clip(len(points) // NEIGHBOURS, *SEED_RANGE)]
        proposals = []  # For each seed, this holds the points that would join it, and their cosines.
        for block in blocks(len(seeds), len(points)):
            near = neighbours(points, size, seeds[block])
            groups = Clusters(points[near.ravel()], np.arange(len(near)).repeat(size))
            cosines = groups.directions @ points.T
            own = groups.cosines[np.arange(near.size), groups.labels]
            np.put_along_axis(cosines, near, own.reshape(near.shape), axis=1)
            for row in cosines:
                won = np.flatnonzero(row > best)
                won = won[np.argpartition(-row[won], SEED_POINTS)[:SEED_POINTS]] if len(won) > SEED_POINTS else won
                proposals.append((won, row[won]))

        queue, taken = [(-np.inf, seed) for seed in range(len(proposals))], 0
        while queue and taken < max(2 * count, np.clip(len(points) // (3 * NEIGHBOURS), NEIGHBOURS, MAX_CLUSTERS)):
            seed = heapq.heappop(queue)[1]
            rows, cosines = proposals[seed]
            better = cosines > best[rows]
            if better.sum() < self.smallest:
                continue
            negative_gain = float((best[rows] - cosines)[better].sum())
            if queue and negative_gain > queue[0][0]:  # Its gain has shrunk since it was queued.
                heapq.heappush(queue, (negative_gain, seed))
                continue
            labels[rows[better]], best[rows[better]] = taken, cosines[better]
            taken += 1
        return self.settle(labels)

    def settle(self, labels: np.ndarray) -> Clusters:
        """Build clusters from `labels`, and refine them with three rounds of spherical k-means."""
        return Clusters(self.points, labels, self.smallest).settled(self.rivals, self.smallest, 3)
