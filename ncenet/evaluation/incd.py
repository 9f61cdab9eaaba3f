"""FRoST's metrics for class-incremental novel class discovery."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ncenet.evaluation.clustering import naming, percent


def score(
    joint: np.ndarray, clusters: Sequence[np.ndarray], labels: np.ndarray, classes: Sequence[int]
) -> dict[str, Any]:
    """Accuracies in percent, of the `joint` head's answers and of each incremental session's own head's `clusters`.

    `classes` is how many each session adds. Base classes need no matching. A later session's are matched on its own
    head, among its own test images, and that matching names its outputs of the joint head too.
    """
    names, alone, steps = np.arange(sum(classes)), np.zeros(len(labels), dtype=bool), []
    for first, count, answers in zip(np.cumsum(classes[:-1]), classes[1:], clusters, strict=True):
        own = (labels >= first) & (labels < first + count)
        names[first : first + count] = first + naming(answers[own], labels[own] - first, count)
        alone[own] = names[first + answers[own]] == labels[own]
        steps.append(own)
    hits, new = names[joint] == labels, labels >= classes[0]

    def discovered(chosen: np.ndarray) -> dict[str, float | None]:
        return {"new_j": percent(hits[chosen]), "new_n": percent(alone[chosen])}

    return {"all": percent(hits), "old": percent(hits[~new]), **discovered(new), "steps": list(map(discovered, steps))}
