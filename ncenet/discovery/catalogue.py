"""What a run knows of its categories after a session. It holds no image and no single image's features.

The search for new categories uses only the frozen parts of the features. No session changes those, so thresholds that
are calibrated once stay valid. Classification uses all the parts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax, stdtrit

from ncenet.discovery.answers import CategoryScores
from ncenet.discovery.calibration import calibrate
from ncenet.discovery.clusters import NONE
from ncenet.discovery.covariance import Covariance
from ncenet.discovery.prototypes import Prototypes
from ncenet.discovery.search import Search, Thresholds
from ncenet.discovery.whitening import Matmul, nearest, neighbours
from ncenet.features.parts import Features

UNKNOWN_SHARE = 0.02  # The outlier threshold flags this share of the labelled classes' held-out images.
FEW_HELD_OUT = 200
RIDGE = 0.01
ROUNDS = 3
SMOOTHING = 0.5  # When a session assigns an image, this share of its scores comes from its neighbours.
CONFIDENT = 0.8
PRIOR = 0.25  # The exponent of a category's size in the batch. At 1, large new categories swallow their neighbours.
PARTS = {"prototypes": Prototypes, "covariance": Covariance, "frozen_covariance": Covariance}
NUMBERS = ("novelty", "separation", "outlier_threshold", "temperature")


@dataclass(frozen=True)
class Catalogue:
    prototypes: Prototypes
    covariance: Covariance
    frozen_covariance: Covariance  # It comes from the labelled images' frozen features, and never changes.
    thresholds: Thresholds
    outlier_threshold: float  # An image is unknown if its frozen features' cosine with every prototype is lower.
    temperature: float

    @classmethod
    def fit(
        cls, features: Features, labels: np.ndarray, held_out: np.ndarray, min_images: int, random: np.random.Generator
    ) -> "Catalogue":
        """Build a catalogue from labelled images. `held_out` marks those that the encoder was not trained on."""

        def build(labels: np.ndarray) -> "Catalogue":
            covariance = Covariance.of(features.joined, labels)
            frozen = covariance.first(features.frozen.shape[1])
            prototypes = Prototypes.none(len(covariance.centre)).grown(features.joined, labels, frozen.space, random)
            return cls(prototypes, covariance, frozen, Thresholds(0, 0), -1, 1)

        held_out = held_out if held_out.any() else np.ones_like(held_out)  # There were too few images to spare any.
        trial, unseen = build(np.where(held_out & ~held_out.all(), NONE, labels)), features[held_out]
        _, best = nearest(trial.frozen_covariance.space.points(unseen.frozen), trial._frozen_directions)
        threshold = _outlier_threshold(best)
        temperature = _temperature(trial._cosines(unseen), labels[held_out])
        thresholds = calibrate(features.frozen, labels, threshold, min_images, random)
        return replace(build(labels), thresholds=thresholds, outlier_threshold=threshold, temperature=temperature)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        def stored(key: str) -> Any:
            return arrays[key] if arrays[key].ndim else arrays[key].item()

        parts = {name: part(*(stored(f"{name}.{one.name}") for one in fields(part))) for name, part in PARTS.items()}
        novelty, separation, threshold, temperature = map(stored, NUMBERS)
        thresholds = Thresholds(novelty, separation)
        return cls(**parts, thresholds=thresholds, outlier_threshold=threshold, temperature=temperature)

    def arrays(self) -> dict[str, np.ndarray]:
        values = dict(zip(NUMBERS, (*self.thresholds, self.outlier_threshold, self.temperature), strict=True))
        for name, part in PARTS.items():
            values |= {f"{name}.{one.name}": getattr(getattr(self, name), one.name) for one in fields(part)}
        return {name: np.asarray(value) for name, value in values.items()}

    def __len__(self) -> int:
        return self.prototypes.categories

    def score(self, features: Features, matmul: Matmul = np.matmul) -> CategoryScores:
        """Score each image on its own."""
        return self._score(features, self.frozen_covariance.space.points(features.frozen, matmul), matmul)

    def after_drift(self, before: Features, after: Features) -> Self:
        """Move the catalogue along the ridge-fitted affine map from some images' old features to their new ones."""
        shifts = after.joined - before.joined
        origin, mean_shift = before.joined.mean(0), shifts.mean(0)
        centred = before.joined - origin
        gram = (centred.T @ centred).astype(np.float64)
        gram[np.diag_indices_from(gram)] += RIDGE * np.trace(gram) / len(gram) + np.trace(gram) / len(before) + 1e-12
        change = np.linalg.solve(gram, centred.T @ shifts).astype(np.float32)
        linear = np.eye(len(change), dtype=np.float32) + change

        def move(vectors: np.ndarray) -> np.ndarray:
            return vectors + mean_shift + (vectors - origin) @ change

        old = self.covariance
        covariance = replace(old, centre=move(old.centre), matrix=linear.T @ old.matrix @ linear)
        prototypes = replace(self.prototypes, means=move(self.prototypes.means))
        return replace(self, prototypes=prototypes, covariance=covariance)

    def extended(
        self, features: Features, count: int | None, min_images: int, random: np.random.Generator
    ) -> tuple[Self, np.ndarray, CategoryScores]:
        """Learn from an unlabelled batch that has `count` new categories, or as many as the search finds.

        Returns the new catalogue, each image's category (NONE for an outlier), and the new catalogue's scores.
        """
        space, known = self.frozen_covariance.space, len(self)
        if count:
            min_images = int(np.clip(len(features) // (2 * count), 2, min_images))
        points = space.points(features.frozen)
        search = Search(points, self._frozen_directions, self.prototypes.counts, self.outlier_threshold, min_images)
        labels, confident = self._assign(features.joined, search, search.find(self.thresholds, count, random), random)
        # A known category needs no more images, so it takes only those that will not blur it.
        learnt = np.where(confident | (labels >= known), labels, NONE)
        covariance = self.covariance
        if learnt.max() > NONE:
            covariance = covariance.pooled(Covariance.of(features.joined, learnt))
        prototypes = self.prototypes.grown(features.joined, learnt, space, random, points)
        grown = replace(self, prototypes=prototypes, covariance=covariance)
        return grown, labels, grown._score(features, points)

    def _assign(
        self, features: np.ndarray, search: Search, found: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each image's category and whether that is confident, given the new categories' cores in `found`.

        This uses two things that one image alone does not show: its neighbours' scores, and which categories are
        common in the batch.
        """
        space, frozen, known, count = self.covariance.space, self.frozen_covariance.space, len(self), found.max() + 1
        points = space.points(features)
        old, near = self.prototypes.cosines(points, self._directions), neighbours(search.points, search.smallest)
        outliers = (search.fit < self.outlier_threshold) & (found == NONE)
        labels = np.where(found == NONE, old.argmax(1), found + known)
        for _ in range(ROUNDS):
            cosines = old
            if count:
                members = np.where((labels >= known) & ~outliers, labels - known, NONE)
                new = Prototypes.none(features.shape[1]).grown(features, members, frozen, random, search.points)
                cosines = np.hstack([old, new.cosines(points, new.directions(space))])
                _, best = nearest(search.points[outliers], new.directions(frozen))
                outliers[outliers] = best < self.outlier_threshold
            cosines = (1 - SMOOTHING) * cosines + SMOOTHING / near.shape[1] * sum(cosines[rows] for rows in near.T)
            sizes = np.bincount(labels[~outliers], minlength=known + count)
            probabilities = softmax(cosines / self.temperature + PRIOR * np.log(sizes + 5, dtype=np.float32), axis=1)
            labels = _without_collapse(labels, probabilities.argmax(1), ~outliers, known)
        return np.where(outliers, NONE, labels), probabilities.max(1) > CONFIDENT

    @cached_property
    def _directions(self) -> np.ndarray:
        return self.prototypes.directions(self.covariance.space)

    @cached_property
    def _frozen_directions(self) -> np.ndarray:
        return self.prototypes.directions(self.frozen_covariance.space)

    def _score(self, features: Features, frozen_points: np.ndarray, matmul: Matmul = np.matmul) -> CategoryScores:
        unknown = nearest(frozen_points, self._frozen_directions, matmul)[1] < self.outlier_threshold
        return CategoryScores(self._cosines(features, matmul), self.temperature, unknown)

    def _cosines(self, features: Features, matmul: Matmul = np.matmul) -> np.ndarray:
        return self.prototypes.cosines(self.covariance.space.points(features.joined, matmul), self._directions, matmul)


def _without_collapse(labels: np.ndarray, moved: np.ndarray, counted: np.ndarray, known: int) -> np.ndarray:
    """Return `moved`, except that a new category which would lose most of its images keeps those that it had."""
    size = max(labels.max(), moved.max()) + 1
    had, stay = (np.bincount(labels[rows], minlength=size) for rows in (counted, counted & (moved == labels)))
    return np.where((2 * stay < had)[labels] & (labels >= known), labels, moved)


def _outlier_threshold(cosines: np.ndarray) -> float:
    """Return a low quantile of `cosines`. A small sample misses the tail, so use Student's bound if lower."""
    count, quantile = len(cosines), float(np.quantile(cosines, UNKNOWN_SHARE))
    if not 1 < count < FEW_HELD_OUT:
        return quantile
    deviations = stdtrit(count - 1, UNKNOWN_SHARE) * np.sqrt(1 + 1 / count)
    return min(quantile, float(cosines.mean() + deviations * cosines.std(ddof=1)))


def _temperature(cosines: np.ndarray, labels: np.ndarray) -> float:
    """Return the maximum-likelihood temperature. Label smoothing stops a few right answers from making all certain."""
    smoothing = 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(cosines / np.exp(log_temperature), axis=1)
        return -float((1 - smoothing) * log_p[np.arange(len(labels)), labels].mean() + smoothing * log_p.mean())

    return float(np.exp(minimize_scalar(loss, bounds=(-6, 1), method="bounded").x))
