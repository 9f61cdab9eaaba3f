"""FRoST's metrics for class-incremental novel class discovery."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ncenet.evaluation.clustering import best_matching, percent


def score(
    joint: np.ndarray, clusters: Sequence[np.ndarray], labels: np.ndarray, classes: Sequence[int]
) -> dict[str, Any]:
    """Return FRoST's accuracies in percent: `all`, `old`, `new_j`, `new_n`, and the last two per session in `steps`.

    Base classes need no matching. A later session's classes are matched to the clusters of that session's head, on
    their own test images. The same matching is then applied to that session's outputs of the joint head.

    Args:
        joint: [images], the joint head's predictions.
        clusters: For each incremental session, its own head's predictions [images].
        labels: [images], the true classes.
        classes: The number of classes that each session adds, starting with the base session.
    """
    class_of, head_hits, steps = np.arange(sum(classes)), np.zeros(len(labels), dtype=bool), []
    for first, count, predicted in zip(np.cumsum(classes[:-1]), classes[1:], clusters, strict=True):
        mask = (labels >= first) & (labels < first + count)
        class_of[first : first + count] = first + best_matching(predicted[mask], labels[mask] - first, count)
        head_hits[mask] = class_of[first + predicted[mask]] == labels[mask]
        steps.append(mask)
    hits, new = class_of[joint] == labels, labels >= classes[0]

    def new_scores(chosen: np.ndarray) -> dict[str, float | None]:
        return {"new_j": percent(hits[chosen]), "new_n": percent(head_hits[chosen])}

    return {"all": percent(hits), "old": percent(hits[~new]), **new_scores(new), "steps": list(map(new_scores, steps))}
