"""From each category's score to an image's answer."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax


class Answers(NamedTuple):
    """For each image, its best two categories."""

    categories: np.ndarray  # [images, 2]
    confidences: np.ndarray  # [images, 2]
    unknown: np.ndarray
    typicality: np.ndarray  # The best category's score.


def rank(scores: np.ndarray, temperature: float, unknown: np.ndarray, groups: np.ndarray | None) -> Answers:
    """`groups` gives the category that each has been merged into. A merged one scores as its best part."""
    groups = np.arange(scores.shape[1]) if groups is None else groups
    order = np.argsort(groups, kind="stable")
    ids, starts = np.unique(groups[order], return_index=True)
    scores = scores.take(order, axis=1)
    if len(ids) < len(groups):
        scores = np.maximum.reduceat(scores, starts, axis=1)
    first = scores.argmax(1)
    second = np.where(np.arange(len(ids)) == first[:, None], -np.inf, scores).argmax(1)
    best = np.stack([first, second], axis=1)
    return Answers(
        ids[best], np.take_along_axis(softmax(scores / temperature, axis=1), best, axis=1), unknown, scores.max(1)
    )
