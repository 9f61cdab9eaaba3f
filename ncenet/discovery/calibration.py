"""Calibrating the search's thresholds on the labelled classes.

Each rehearsal hides some labelled classes and searches for them as if they were new. The true labels then show which
clusters should have passed the novelty and separation tests.
"""

import numpy as np
from scipy.special import expit

from ncenet.discovery.clusters import Clusters, group_sums, relabelled
from ncenet.discovery.covariance import Covariance
from ncenet.discovery.prototypes import Prototypes
from ncenet.discovery.search import NEAREST_CLUSTERS, Search, Thresholds

REHEARSALS = 6
MAX_HIDDEN_CLASSES = 8
MAX_CLASS_IMAGES = 320
FULL_WEIGHT_IMAGES = 100  # The rehearsals count for less if the median class is smaller than this.
MAX_CLASSES = 150  # One rehearsal uses at most this many classes.
MAX_KNOWN_IMAGES = 1500  # A rehearsal's batch has at most this many images of known classes.
# The prior values of the thresholds. A few labelled classes move them a little, and many outweigh them.
START = Thresholds(novelty=0.05, separation=0.4)
START_WEIGHT = 8.0  # The weight of the penalty on a threshold's squared log ratio to its prior value.
SOFTNESS = 0.12  # The width, in log units, of the sigmoid that counts mistakes.


def calibrate(
    features: np.ndarray, labels: np.ndarray, outlier_threshold: float, smallest: int, random: np.random.Generator
) -> Thresholds:
    """Return the novelty and separation thresholds that best recover hidden labelled classes.

    `features` must not have been trained on these labels, or a hidden class would look more compact than a new one.
    """
    members = [random.permutation(np.flatnonzero(labels == label))[:MAX_CLASS_IMAGES] for label in np.unique(labels)]
    hidden = int(np.clip(len(members) // 3, 1, MAX_HIDDEN_CLASSES))
    order = random.permutation(len(members))
    cases = Cases(), Cases()
    for turn in range(min(REHEARSALS, len(members))):
        classes = [members[label] for label in np.roll(order, -turn * hidden)[:MAX_CLASSES]]
        _rehearse(features, classes[:hidden], classes[hidden:], outlier_threshold, smallest, random, *cases)
    # A class that is hidden more than once is no more evidence than one that is hidden once.
    weight = min(1, len(members) / (hidden * min(REHEARSALS, len(members))))
    # Small classes do not produce the spurious clusters of a real batch, so they would bias the thresholds downwards.
    weight *= min(1, float(np.median([len(rows) for rows in members])) / FULL_WEIGHT_IMAGES) ** 2
    return Thresholds(*(kind.threshold(start, weight) for kind, start in zip(cases, START, strict=True)))


class Cases:
    """Observed values of one test statistic: `good` ones should pass its threshold, and `bad` ones should not."""

    def __init__(self) -> None:
        self.good: list[float] = []
        self.bad: list[float] = []

    def threshold(self, start: float, weight: float) -> float:
        """Return the threshold that minimises `weight` times a soft count of mistakes, plus a pull towards `start`."""
        log_ratios = np.linspace(-1.5, 1.5, 301)
        good, bad = (np.log(np.maximum(values, 1e-6) / start)[:, None] for values in (self.good, self.bad))
        mistakes = expit((log_ratios - good) / SOFTNESS).sum(0) + expit((bad - log_ratios) / SOFTNESS).sum(0)
        return float(start * np.exp(log_ratios[np.argmin(weight * mistakes + START_WEIGHT * log_ratios**2)]))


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
    """Search a batch of the hidden classes and held-out images of the known ones, and record the test statistics.

    Clusters of the same hidden class are merged using the true labels. The statistics go to `novelty` and `separation`.
    """
    held_out = [min(len(rows) // 4, MAX_KNOWN_IMAGES // len(known)) for rows in known]
    learnt, labels = _stack([rows[count:] for rows, count in zip(known, held_out, strict=True)])
    batch, truth = _stack([*hidden, *(rows[:count] for rows, count in zip(known, held_out, strict=True))])
    space = Covariance.of(features[learnt], labels).space
    prototypes = Prototypes.none(features.shape[1]).grown(features[learnt], labels, space, random)
    search = Search(
        space.points(features[batch]), prototypes.directions(space), prototypes.counts, outlier_threshold, smallest
    )

    clusters, widest_split = search.propose(0, random), np.zeros(len(hidden))
    while len(clusters):
        classes, separations = _majority_classes(clusters, truth), clusters.separations(NEAREST_CLUSTERS)
        new = classes < len(hidden)
        # These pairs split one hidden class.
        splits = np.where((classes[:, None] == classes) & new, separations, np.inf)
        pairs = [(one, other) for one, other in enumerate(splits.argmin(1)) if splits[other].argmin() == one < other]
        if not (pairs := [pair for pair in pairs if np.isfinite(splits[pair])]):
            break
        targets = np.arange(len(clusters))
        for one, other in pairs:
            targets[one], widest_split[classes[one]] = other, max(widest_split[classes[one]], splits[one, other])
        clusters = search.settle(relabelled(clusters.labels, targets))
    else:
        return
    values = search.novelty(clusters)
    novelty.good += values[new].tolist()
    novelty.bad += values[~new].tolist()
    separation.bad += widest_split[widest_split > 0].tolist()
    between = separations[np.ix_(new, new)][np.triu_indices(new.sum(), 1)]
    separation.good += between[np.isfinite(between)].tolist()


def _stack(groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(groups), np.repeat(np.arange(len(groups)), [len(group) for group in groups])


def _majority_classes(clusters: Clusters, truth: np.ndarray) -> np.ndarray:
    return group_sums(np.eye(truth.max() + 1)[truth], clusters.labels, len(clusters))[0].argmax(1)
