"""What a run knows of its categories after a session. It holds no image and no single image's features.

A feature vector is the frozen backbone's part followed by the trained encoder's. What is new is decided on the frozen
part alone, which no session moves, so that the calibration holds for good. Images are named on the whole.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax, stdtrit

from ncenet.discovery.answers import Answers, rank
from ncenet.discovery.calibration import calibrate
from ncenet.discovery.clusters import NONE
from ncenet.discovery.covariance import Covariance
from ncenet.discovery.prototypes import Prototypes
from ncenet.discovery.search import Search, Thresholds
from ncenet.discovery.whitening import nearest, neighbours

UNKNOWN_SHARE = 0.02  # Of a labelled class's unseen images, this many look like nothing known.
FEW_HELD = 200
RIDGE = 0.01
NUMBERS = ("novelty", "separation", "floor", "temperature")
ROUNDS = 3
SMOOTHING = 0.5  # The share of an image's scores that its neighbours give, while a session assigns it.
SURE = 0.8
PRIOR = 0.25  # The power of a category's count in the batch. At 1, the large new ones swallow their neighbours.


@dataclass(frozen=True)
class Catalogue:
    prototypes: Prototypes
    spread: Covariance
    frozen: Covariance  # Of the labelled images' frozen features.
    thresholds: Thresholds
    outlier_threshold: (
        float  # An image with a lower cosine to every prototype, on the frozen features, looks like nothing known.
    )
    temperature: float

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        held: np.ndarray,
        frozen: int,
        smallest: int,
        random: np.random.Generator,
    ) -> "Catalogue":
        """From labelled images, of which the encoder was not trained on those `held`. `frozen` is that part's width."""

        def build(labels: np.ndarray) -> "Catalogue":
            spread = Covariance.of(features, labels)
            part = Covariance(spread.centre[:frozen], spread.covariance[:frozen, :frozen], spread.degrees_of_freedom)
            prototypes = Prototypes.none(features.shape[1]).grown(features, labels, part.space, random)
            return cls(prototypes, spread, part, Thresholds(0, 0), -1, 1)

        held = held if held.any() else np.ones_like(held)  # Too few images to spare any.
        trial, unseen = build(np.where(held & ~held.all(), NONE, labels)), features[held]
        outlier_threshold = _outlier_threshold(trial._familiarity(unseen))
        temperature = _temperature(trial._cosines(unseen), labels[held])
        thresholds = calibrate(features[:, :frozen], labels, outlier_threshold, smallest, random)
        return replace(
            build(labels), thresholds=thresholds, outlier_threshold=outlier_threshold, temperature=temperature
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        prototypes = Prototypes(*(arrays[f"modes.{name}"] for name in ("means", "counts", "owners")))
        spread, frozen = (
            Covariance(arrays[f"{part}.centre"], arrays[f"{part}.covariance"], int(arrays[f"{part}.freedom"]))
            for part in ("spread", "frozen")
        )
        novelty, separation, outlier_threshold, temperature = (float(arrays[name]) for name in NUMBERS)
        return cls(prototypes, spread, frozen, Thresholds(novelty, separation), outlier_threshold, temperature)

    def arrays(self) -> dict[str, np.ndarray]:
        values = dict(zip(NUMBERS, (*self.thresholds, self.outlier_threshold, self.temperature), strict=True))
        for name in ("prototypes", "spread", "frozen"):
            part = getattr(self, name)
            values |= {
                f"{name}.{field.name}".replace("prototypes", "modes").replace("degrees_of_", ""): getattr(
                    part, field.name
                )
                for field in fields(part)
            }
        return {name: np.asarray(value) for name, value in values.items()}

    def __len__(self) -> int:
        return self.prototypes.categories

    def answer(self, features: np.ndarray, groups: np.ndarray | None = None) -> Answers:
        """Each image's answer depends on no other image. `groups` gives the category that each has been merged into."""
        return rank(
            self._cosines(features), self.temperature, self._familiarity(features) < self.outlier_threshold, groups
        )

    def followed(self, before: np.ndarray, after: np.ndarray) -> Self:
        """Carried along the ridge-fitted affine map between some images' features before and after training."""
        origin, step = before.mean(0), (after - before).mean(0)
        centred = before - origin
        gram = (centred.T @ centred).astype(np.float64)
        gram[np.diag_indices_from(gram)] += RIDGE * np.trace(gram) / len(gram) + np.trace(gram) / len(before) + 1e-12
        change = np.linalg.solve(gram, centred.T @ (after - before)).astype(np.float32)
        linear = np.eye(len(change), dtype=np.float32) + change

        def move(vectors: np.ndarray) -> np.ndarray:
            return vectors + step + (vectors - origin) @ change

        spread = Covariance(
            move(self.spread.centre), linear.T @ self.spread.covariance @ linear, self.spread.degrees_of_freedom
        )
        return replace(self, prototypes=replace(self.prototypes, means=move(self.prototypes.means)), spread=spread)

    def extended(
        self, features: np.ndarray, count: int | None, smallest: int, random: np.random.Generator
    ) -> tuple[Self, np.ndarray]:
        """After a batch, with `count` new categories or as many as it has. Also each image's, or NONE for a outlier."""
        space, known = self.frozen.space, len(self)
        if count:
            smallest = int(np.clip(len(features) // (2 * count), 2, smallest))
        search = Search(
            space.points(features),
            self.prototypes.directions(space),
            self.prototypes.counts,
            self.outlier_threshold,
            smallest,
        )
        found = search.find(self.thresholds, count, random)
        labels, sure = self._assign(features, search, found, random)
        # A known category needs no more images, so it takes only those that will not blur it.
        learnt = np.where(sure | (labels >= known), labels, NONE)
        spread = self.spread.pooled(Covariance.of(features, learnt)) if learnt.max() > NONE else self.spread
        return replace(
            self, prototypes=self.prototypes.grown(features, learnt, space, random, search.points), spread=spread
        ), labels

    def _assign(
        self, features: np.ndarray, search: Search, found: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each image's category, and whether that is sure, given the new categories' cores in `found`.

        A batch knows more than one image does: which categories are common in it, and where each image's neighbours go.
        """
        space, frozen, known, count = self.spread.space, self.frozen.space, len(self), found.max() + 1
        points = space.points(features)
        old, near = self.prototypes.cosines(points, space), neighbours(search.points, search.smallest)
        outliers = (search.fit < self.outlier_threshold) & (found == NONE)
        labels = np.where(found == NONE, old.argmax(1), found + known)
        for _ in range(ROUNDS):
            cosines = old
            if count:
                members = np.where((labels >= known) & ~outliers, labels - known, NONE)
                new = Prototypes.none(features.shape[1]).grown(features, members, frozen, random, search.points)
                cosines = np.hstack([old, new.cosines(points, space)])
                outliers[outliers] = (
                    nearest(search.points[outliers], new.directions(frozen))[1] < self.outlier_threshold
                )
            cosines = (1 - SMOOTHING) * cosines + SMOOTHING / near.shape[1] * sum(cosines[rows] for rows in near.T)
            sizes = np.bincount(labels[~outliers], minlength=known + count)
            probabilities = softmax(cosines / self.temperature + PRIOR * np.log(sizes + 5, dtype=np.float32), axis=1)
            labels = _keeping(labels, probabilities.argmax(1), ~outliers, known)
        return np.where(outliers, NONE, labels), probabilities.max(1) > SURE

    def _cosines(self, features: np.ndarray) -> np.ndarray:
        return self.prototypes.cosines(self.spread.space.points(features), self.spread.space)

    def _familiarity(self, features: np.ndarray) -> np.ndarray:
        return nearest(self.frozen.space.points(features), self.prototypes.directions(self.frozen.space))[1]


def _keeping(labels: np.ndarray, moved: np.ndarray, counted: np.ndarray, known: int) -> np.ndarray:
    """`moved`, except that a new category which would lose most of its images keeps those that it had."""
    size = max(labels.max(), moved.max()) + 1
    had, stay = (np.bincount(labels[rows], minlength=size) for rows in (counted, counted & (moved == labels)))
    return np.where((2 * stay < had)[labels] & (labels >= known), labels, moved)


def _outlier_threshold(cosines: np.ndarray) -> float:
    """A few images do not reach into the tail, so for them it is the bound on the next draw of a normal variable."""
    count, quantile = len(cosines), float(np.quantile(cosines, UNKNOWN_SHARE))
    if not 1 < count < FEW_HELD:
        return quantile
    reach = stdtrit(count - 1, UNKNOWN_SHARE) * np.sqrt(1 + 1 / count)
    return min(quantile, float(cosines.mean() + reach * cosines.std(ddof=1)))


def _temperature(cosines: np.ndarray, labels: np.ndarray) -> float:
    """The most likely one. A handful of images that are all right must not make every answer certain, so a share of
    one image's target is spread over all classes."""
    doubt = 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(cosines / np.exp(log_temperature), axis=1)
        return -float((1 - doubt) * log_p[np.arange(len(labels)), labels].mean() + doubt * log_p.mean())

    return float(np.exp(minimize_scalar(loss, bounds=(-6, 1), method="bounded").x))
