"""The paper's metric: Hungarian matching, of k-means clusters at the true class count."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ncenet.evaluation.kmeans import kmeans_from

Scores = dict[str, float | None]


def validation_accuracy(features: np.ndarray, labels: np.ndarray) -> float:
    """k-means accuracy from a start at the class means, so that no lucky seed can choose the epoch."""
    classes, labels = np.unique(labels, return_inverse=True)
    return 100 * float(np.mean(match(informed_clusters(features, labels), labels, len(classes)) == labels))


def informed_clusters(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """k-means, started at the class means."""
    return kmeans_from(features, np.stack([features[labels == label].mean(0) for label in np.unique(labels)]))


def confusion(rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(rows * size + columns, minlength=size * size).reshape(size, size)


def naming(clusters: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Each cluster's class, one to one, so that the most images are right."""
    return linear_sum_assignment(confusion(clusters, labels, classes), maximize=True)[1]


def match(clusters: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Each image's class under that naming."""
    return naming(clusters, labels, classes)[clusters]


def percent(hits: np.ndarray) -> float | None:
    return round(100 * float(hits.mean()), 4) if len(hits) else None


def score(clusters: np.ndarray, labels: np.ndarray, classes: int, base_classes: int) -> Scores:
    """Accuracies in percent, or None for a group with no image.

    `old` and `new` share the matching of `all`. The `_separate` figures match each group on its own, so one cluster can
    count for an old class and a new one.
    """
    joint = match(clusters, labels, classes) == labels
    groups = {"old": labels < base_classes, "new": labels >= base_classes}
    correct = {"all": joint} | {name: joint[group] for name, group in groups.items()}
    for name, group in groups.items():
        correct[f"{name}_separate"] = match(clusters[group], labels[group], classes) == labels[group]
    return {name: percent(hits) for name, hits in correct.items()}


def mean_scores(draws: list[Scores]) -> Scores:
    """Of several clusterings of the same images."""
    values = {name: [value for draw in draws if (value := draw[name]) is not None] for name in draws[0]}
    return {name: round(sum(own) / len(own), 4) if own else None for name, own in values.items()}
