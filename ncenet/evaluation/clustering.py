"""NCENet's metric: clustering accuracy after Hungarian matching, for k-means with the true number of classes."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ncenet.evaluation.kmeans import kmeans_from

Scores = dict[str, float | None]


def validation_accuracy(features: np.ndarray, labels: np.ndarray) -> float:
    """Return k-means accuracy in percent. It starts at the class means, so no lucky seed can pick the best epoch."""
    classes, labels = np.unique(labels, return_inverse=True)
    return 100 * float(np.mean(match(informed_clusters(features, labels), labels, len(classes)) == labels))


def informed_clusters(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each image's cluster under k-means started at the true class means."""
    return kmeans_from(features, np.stack([features[labels == label].mean(0) for label in np.unique(labels)]))


def confusion(rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(rows * size + columns, minlength=size * size).reshape(size, size)


def best_matching(clusters: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Return each cluster's class under the one-to-one matching that gets the most images right."""
    return linear_sum_assignment(confusion(clusters, labels, classes), maximize=True)[1]


def match(clusters: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Return each image's predicted class: the class that its cluster is matched to."""
    return best_matching(clusters, labels, classes)[clusters]


def percent(hits: np.ndarray) -> float | None:
    return round(100 * float(hits.mean()), 4) if len(hits) else None


def score(clusters: np.ndarray, labels: np.ndarray, classes: int, base_classes: int) -> Scores:
    """Return accuracies in percent, or None for a group with no image.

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
    """Average the scores of several clusterings of the same images."""
    values = {name: [value for draw in draws if (value := draw[name]) is not None] for name in draws[0]}
    return {name: round(sum(found) / len(found), 4) if found else None for name, found in values.items()}
