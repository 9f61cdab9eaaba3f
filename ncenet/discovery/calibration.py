"""Reading the search's thresholds off the labelled classes, by hiding some of them and looking for them again."""

import numpy as np
from scipy.special import expit

from ncenet.discovery.clusters import Clusters, group_sums, relabelled
from ncenet.discovery.covariance import Covariance
from ncenet.discovery.prototypes import Prototypes
from ncenet.discovery.search import PARTNERS, Search, Thresholds

REHEARSALS = 6
MOST_HIDDEN = 8
CLASS_IMAGES = 320
TELLING_IMAGES = 100
MOST_CLASSES = 150
KNOWN_IMAGES = 1500
# Where the thresholds start. A few classes move them a little, and many decide them.
START = Thresholds(novelty=0.05, separation=0.4)
START_WEIGHT = 8.0
SOFTNESS = 0.12


def calibrate(
    features: np.ndarray, labels: np.ndarray, outlier_threshold: float, smallest: int, random: np.random.Generator
) -> Thresholds:
    """`features` must not have been trained on these labels, or a hidden class would look tidier than a new one."""
    members = [random.permutation(np.flatnonzero(labels == label))[:CLASS_IMAGES] for label in np.unique(labels)]
    hidden = int(np.clip(len(members) // 3, 1, MOST_HIDDEN))
    order = random.permutation(len(members))
    cases = Cases(), Cases()
    for turn in range(min(REHEARSALS, len(members))):
        classes = [members[label] for label in np.roll(order, -turn * hidden)[:MOST_CLASSES]]
        _rehearse(features, classes[:hidden], classes[hidden:], outlier_threshold, smallest, random, *cases)
    # A class that is hidden more than once is no more evidence than one that is hidden once.
    weight = min(1, len(members) / (hidden * min(REHEARSALS, len(members))))
    # Small classes cannot show the false clusters of a real batch, so on their word the thresholds would only fall.
    weight *= min(1, float(np.median([len(rows) for rows in members])) / TELLING_IMAGES) ** 2
    return Thresholds(*(kind.threshold(start, weight) for kind, start in zip(cases, START, strict=True)))


class Cases:
    """Values of one statistic that should pass its threshold, and values that should not."""

    def __init__(self) -> None:
        self.good: list[float] = []
        self.bad: list[float] = []

    def threshold(self, start: float, weight: float) -> float:
        """The value that makes the fewest mistakes, counting a near miss as part of one."""
        steps = np.linspace(-1.5, 1.5, 301)
        good, bad = (np.log(np.maximum(values, 1e-6) / start)[:, None] for values in (self.good, self.bad))
        mistakes = expit((steps - good) / SOFTNESS).sum(0) + expit((bad - steps) / SOFTNESS).sum(0)
        return float(start * np.exp(steps[np.argmin(weight * mistakes + START_WEIGHT * steps**2)]))


def _rehearse(
    features: np.ndarray,
    hidden: list[np.ndarray],
    known: list[np.ndarray],
    outlier_threshold: float,
    smallest: int,
    random: np.random.Generator,
    novelty: Cases,
    separation: Cases,
) -> None:
    """Search a batch of the hidden classes and of unseen images of the known ones, pruning by the true labels."""
    unseen = [min(len(rows) // 4, KNOWN_IMAGES // len(known)) for rows in known]
    learnt, labels = _stack([rows[count:] for rows, count in zip(known, unseen, strict=True)])
    batch, truth = _stack([*hidden, *(rows[:count] for rows, count in zip(known, unseen, strict=True))])
    space = Covariance.of(features[learnt], labels).space
    prototypes = Prototypes.none(features.shape[1]).grown(features[learnt], labels, space, random)
    search = Search(
        space.points(features[batch]), prototypes.directions(space), prototypes.counts, outlier_threshold, smallest
    )

    clusters, splits = search.propose(0, random), np.zeros(len(hidden))
    while len(clusters):
        classes, separations = _majorities(clusters, truth), clusters.separations(PARTNERS)
        new = classes < len(hidden)
        alike = np.where((classes[:, None] == classes) & new, separations, np.inf)
        pairs = [(one, other) for one, other in enumerate(alike.argmin(1)) if alike[other].argmin() == one < other]
        if not (pairs := [pair for pair in pairs if np.isfinite(alike[pair])]):
            break
        fates = np.arange(len(clusters))
        for one, other in pairs:
            fates[one], splits[classes[one]] = other, max(splits[classes[one]], alike[one, other])
        clusters = search.settle(relabelled(clusters.labels, fates))
    else:
        return
    values = search.novelty(clusters)
    novelty.good += values[new].tolist()
    novelty.bad += values[~new].tolist()
    separation.bad += splits[splits > 0].tolist()
    between = separations[np.ix_(new, new)][np.triu_indices(new.sum(), 1)]
    separation.good += between[np.isfinite(between)].tolist()


def _stack(groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(groups), np.repeat(np.arange(len(groups)), [len(group) for group in groups])


def _majorities(clusters: Clusters, truth: np.ndarray) -> np.ndarray:
    return group_sums(np.eye(truth.max() + 1)[truth], clusters.labels, len(clusters))[0].argmax(1)
