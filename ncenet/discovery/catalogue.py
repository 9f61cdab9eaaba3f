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
from ncenet.discovery.modes import Modes
from ncenet.discovery.search import Search, Thresholds
from ncenet.discovery.space import nearest, neighbours
from ncenet.discovery.spread import Spread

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
    modes: Modes
    spread: Spread
    frozen: Spread  # Of the labelled images' frozen features.
    thresholds: Thresholds
    floor: float  # An image with a lower cosine to every mode, on the frozen features, looks like nothing known.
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
            spread = Spread.of(features, labels)
            part = Spread(spread.centre[:frozen], spread.covariance[:frozen, :frozen], spread.freedom)
            modes = Modes.none(features.shape[1]).grown(features, labels, part.space, random)
            return cls(modes, spread, part, Thresholds(0, 0), -1, 1)

        held = held if held.any() else np.ones_like(held)  # Too few images to spare any.
        trial, unseen = build(np.where(held & ~held.all(), NONE, labels)), features[held]
        floor = _floor(trial._familiarity(unseen))
        temperature = _temperature(trial._cosines(unseen), labels[held])
        thresholds = calibrate(features[:, :frozen], labels, floor, smallest, random)
        return replace(build(labels), thresholds=thresholds, floor=floor, temperature=temperature)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        modes = Modes(*(arrays[f"modes.{name}"] for name in ("means", "counts", "owners")))
        spread, frozen = (
            Spread(arrays[f"{part}.centre"], arrays[f"{part}.covariance"], int(arrays[f"{part}.freedom"]))
            for part in ("spread", "frozen")
        )
        novelty, separation, floor, temperature = (float(arrays[name]) for name in NUMBERS)
        return cls(modes, spread, frozen, Thresholds(novelty, separation), floor, temperature)

    def arrays(self) -> dict[str, np.ndarray]:
        values = dict(zip(NUMBERS, (*self.thresholds, self.floor, self.temperature), strict=True))
        for name in ("modes", "spread", "frozen"):
            part = getattr(self, name)
            values |= {f"{name}.{field.name}": getattr(part, field.name) for field in fields(part)}
        return {name: np.asarray(value) for name, value in values.items()}

    def __len__(self) -> int:
        return self.modes.categories

    def answer(self, features: np.ndarray, groups: np.ndarray | None = None) -> Answers:
        """Each image's answer depends on no other image. `groups` gives the category that each has been merged into."""
        return rank(self._cosines(features), self.temperature, self._familiarity(features) < self.floor, groups)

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

        spread = Spread(move(self.spread.centre), linear.T @ self.spread.covariance @ linear, self.spread.freedom)
        return replace(self, modes=replace(self.modes, means=move(self.modes.means)), spread=spread)

    def extended(
        self, features: np.ndarray, count: int | None, smallest: int, random: np.random.Generator
    ) -> tuple[Self, np.ndarray]:
        """After a batch, with `count` new categories or as many as it has. Also each image's, or NONE for a stray."""
        space, known = self.frozen.space, len(self)
        if count:
            smallest = int(np.clip(len(features) // (2 * count), 2, smallest))
        search = Search(space.points(features), self.modes.directions(space), self.modes.counts, self.floor, smallest)
        found = search.find(self.thresholds, count, random)
        labels, sure = self._assign(features, search, found, random)
        # A known category needs no more images, so it takes only those that will not blur it.
        learnt = np.where(sure | (labels >= known), labels, NONE)
        spread = self.spread.pooled(Spread.of(features, learnt)) if learnt.max() > NONE else self.spread
        return replace(
            self, modes=self.modes.grown(features, learnt, space, random, search.points), spread=spread
        ), labels

    def _assign(
        self, features: np.ndarray, search: Search, found: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each image's category, and whether that is sure, given the new categories' cores in `found`.

        A batch knows more than one image does: which categories are common in it, and where each image's neighbours go.
        """
        space, frozen, known, count = self.spread.space, self.frozen.space, len(self), found.max() + 1
        points = space.points(features)
        old, near = self.modes.cosines(points, space), neighbours(search.points, search.smallest)
        strays = (search.fit < self.floor) & (found == NONE)
        labels = np.where(found == NONE, old.argmax(1), found + known)
        for _ in range(ROUNDS):
            cosines = old
            if count:
                members = np.where((labels >= known) & ~strays, labels - known, NONE)
                new = Modes.none(features.shape[1]).grown(features, members, frozen, random, search.points)
                cosines = np.hstack([old, new.cosines(points, space)])
                strays[strays] = nearest(search.points[strays], new.directions(frozen))[1] < self.floor
            cosines = (1 - SMOOTHING) * cosines + SMOOTHING / near.shape[1] * sum(cosines[rows] for rows in near.T)
            sizes = np.bincount(labels[~strays], minlength=known + count)
            chances = softmax(cosines / self.temperature + PRIOR * np.log(sizes + 5, dtype=np.float32), axis=1)
            labels = _keeping(labels, chances.argmax(1), ~strays, known)
        return np.where(strays, NONE, labels), chances.max(1) > SURE

    def _cosines(self, features: np.ndarray) -> np.ndarray:
        return self.modes.cosines(self.spread.space.points(features), self.spread.space)

    def _familiarity(self, features: np.ndarray) -> np.ndarray:
        return nearest(self.frozen.space.points(features), self.modes.directions(self.frozen.space))[1]


def _keeping(labels: np.ndarray, moved: np.ndarray, counted: np.ndarray, known: int) -> np.ndarray:
    """`moved`, except that a new category which would lose most of its images keeps those that it had."""
    size = max(labels.max(), moved.max()) + 1
    had, stay = (np.bincount(labels[rows], minlength=size) for rows in (counted, counted & (moved == labels)))
    return np.where((2 * stay < had)[labels] & (labels >= known), labels, moved)


def _floor(cosines: np.ndarray) -> float:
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
