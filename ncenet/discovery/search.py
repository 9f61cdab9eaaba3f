"""Finding the new categories in a batch, while the known ones stay where they are."""

import heapq
from typing import NamedTuple

import numpy as np

from ncenet.discovery.clusters import NONE, Clusters, group_sums, relabelled
from ncenet.discovery.whitening import blocks, nearest, neighbours

NEIGHBOURS = 10
SEEDS = 1000, 8000  # The fewest and the most neighbourhoods that are tried.
OFFER = 512  # The most points that one of them claims at first.
MOST_CLUSTERS = 1500
HIGHEST_OUTLIER_THRESHOLD = (
    0.3  # Very tidy labelled classes give a outlier_threshold that a new class could barely clear.
)
LOOSEST = 0.85  # Of the outlier_threshold. A cluster with less cohesion is a heap of outliers.
PARTNERS = 3
STANDARD_ERRORS = 1.5
GAIN_WEIGHT = 0.5
DOUBT = 30  # In a large batch, a cluster of this size is half as novel as it looks: it was picked for looking so.
PRUNED_SHARE = 0.25


class Thresholds(NamedTuple):
    """What `calibration` reads off the labelled classes."""

    novelty: float  # The least that a cluster must add to the known categories.
    separation: float  # The least that keeps two clusters apart.


class Search:
    """`prototypes` are the known categories' directions, and `sizes` the number of images behind each."""

    def __init__(
        self, points: np.ndarray, prototypes: np.ndarray, sizes: np.ndarray, outlier_threshold: float, smallest: int
    ) -> None:
        self.points, self.prototypes, self.sizes, self.smallest = points, prototypes, sizes, smallest
        self.outlier_threshold = outlier_threshold
        self.homes, self.fit = nearest(points, prototypes)
        # Strays do not add up to a category for want of anything better.
        self.rivals = np.maximum(self.fit, min(outlier_threshold, HIGHEST_OUTLIER_THRESHOLD))

    def find(self, thresholds: Thresholds, count: int | None, random: np.random.Generator) -> np.ndarray:
        """Each point's new category, or NONE. Of too many, the weakest go until all pass or `count` are left."""
        clusters = self.propose(count or 0, random)
        while len(clusters) > (count or 0):
            separations = clusters.separations(PARTNERS)
            novel, apart = self.novelty(clusters) / thresholds.novelty, separations.min(1) / thresholds.separation
            novel[clusters.cohesion < LOOSEST * self.outlier_threshold] = 0
            # Fragments of one class are joined first: each alone may be too small to show that it is new.
            margins = np.where(apart < 1, apart - 1e6, np.minimum(novel, apart))
            weakest = np.argsort(margins, kind="stable")[: max(1, int(PRUNED_SHARE * (len(clusters) - (count or 0))))]
            if count is None:
                weakest = weakest[margins[weakest] < 1]
            if not len(weakest):
                break
            fates = np.arange(len(clusters))
            touched: set[int] = set()
            for weak in weakest:
                partner = separations[weak].argmin() if apart[weak] < max(1, novel[weak]) else NONE
                if not {weak, partner} & touched:
                    fates[weak] = partner
                    touched |= {weak, partner} - {NONE}
            clusters = self.settle(relabelled(clusters.labels, fates))
        return self._filled(clusters.labels, count or 0)

    def _filled(self, labels: np.ndarray, count: int) -> np.ndarray:
        """The user may name more categories than the batch shows. The others start where the fit is worst."""
        for category in range(labels.max() + 1, count):
            rows = np.flatnonzero(labels == NONE)
            if len(rows) < self.smallest:
                rows = np.flatnonzero(labels == np.bincount(labels[labels != NONE]).argmax())
            closest = np.argsort(self.points[rows] @ -self.points[rows[self.fit[rows].argmin()]], kind="stable")
            labels[rows[closest[: min(self.smallest, max(1, len(rows) - 1))]]] = category
        return labels

    def novelty(self, clusters: Clusters) -> np.ndarray:
        """How far each cluster pulls the known prototypes that its points would otherwise fall to, beyond chance.

        If it is only a kind of a known category, those prototypes' other points lie on the far side, and the pulls cancel.
        A rare class pulls busy prototypes little, so what its own points gain by it counts too.
        """
        prototypes, homes = np.unique(self.homes, return_inverse=True)
        pulls = clusters.cosines - self.fit[:, None] * (self.prototypes[prototypes] @ clusters.directions.T)[homes]
        (first, cells), (second, _) = (group_sums(power, homes, len(prototypes)) for power in (pulls, np.square(pulls)))
        inside = clusters.labels != NONE
        members = np.zeros(first.shape)
        np.add.at(members, (homes[inside], clusters.labels[inside]), 1)
        shares = members / clusters.counts  # [prototypes, clusters]
        weights = shares / cells[:, None]
        mean = (weights * first).sum(0)
        variance = np.maximum((weights * second).sum(0) - mean**2, 0)
        error = np.sqrt(variance * ((1 / self.sizes[prototypes] + 1 / cells) @ shares**2))
        own = clusters.labels[inside]
        gain = np.bincount(own, clusters.cosines[inside, own] - self.rivals[inside]) / clusters.counts
        doubt = min(DOUBT, len(self.points) ** 0.5)
        return (mean - STANDARD_ERRORS * error + GAIN_WEIGHT * gain) * clusters.counts / (clusters.counts + doubt)

    def propose(self, count: int, random: np.random.Generator) -> Clusters:
        """More clusters than are needed: by turns, the neighbourhood mean that improves most on what points have."""
        points, size = self.points, min(NEIGHBOURS, self.smallest + 2, len(self.points))
        labels, best = np.full(len(points), NONE), self.rivals.copy()
        if len(points) < self.smallest:
            return Clusters(points, labels)
        seeds = random.permutation(len(points))[: np.clip(len(points) // NEIGHBOURS, *SEEDS)]
        offers = []  # For each seed, the points that would prefer it, and their cosines.
        for block in blocks(len(seeds), len(points)):
            near = neighbours(points, size, seeds[block])
            groups = Clusters(points[near.ravel()], np.arange(len(near)).repeat(size))
            cosines = groups.directions @ points.T
            own = groups.cosines[np.arange(near.size), groups.labels]
            np.put_along_axis(cosines, near, own.reshape(near.shape), axis=1)
            for row in cosines:
                won = np.flatnonzero(row > best)
                won = won[np.argpartition(-row[won], OFFER)[:OFFER]] if len(won) > OFFER else won
                offers.append((won, row[won]))

        queue, taken = [(-np.inf, seed) for seed in range(len(offers))], 0
        while queue and taken < max(2 * count, np.clip(len(points) // (3 * NEIGHBOURS), NEIGHBOURS, MOST_CLUSTERS)):
            seed = heapq.heappop(queue)[1]
            rows, cosines = offers[seed]
            better = cosines > best[rows]
            if better.sum() < self.smallest:
                continue
            loss = float((best[rows] - cosines)[better].sum())
            if queue and loss > queue[0][0]:  # Its gain has shrunk since it was queued.
                heapq.heappush(queue, (loss, seed))
                continue
            labels[rows[better]], best[rows[better]] = taken, cosines[better]
            taken += 1
        return self.settle(labels)

    def settle(self, labels: np.ndarray) -> Clusters:
        return Clusters(self.points, labels, self.smallest).settled(self.rivals, self.smallest, 3)
