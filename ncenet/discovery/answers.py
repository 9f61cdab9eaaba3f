"""Ranking each image's categories by their scores."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax


class Answers(NamedTuple):
    """Each image's two best categories."""

    categories: np.ndarray  # [images, 2]
    confidences: np.ndarray  # [images, 2]
    unknown: np.ndarray
    typicality: np.ndarray  # The score of the best category.


class CategoryScores(NamedTuple):
    """What a classifier says of some images, before the user's merges are applied."""

    values: np.ndarray  # [images, categories]. Divided by the temperature, they are logits.
    temperature: float
    unknown: np.ndarray  # True for an image that is far from every category.

    def rank(self, merged_into: np.ndarray | None = None) -> Answers:
        """Return the two best categories. `merged_into` maps each id to its merge, which scores as its best part."""
        groups = np.arange(self.values.shape[1]) if merged_into is None else merged_into
        order = np.argsort(groups, kind="stable")
        ids, starts = np.unique(groups[order], return_index=True)
        scores = self.values.take(order, axis=1)
        if len(ids) < len(groups):
            scores = np.maximum.reduceat(scores, starts, axis=1)
        first = scores.argmax(1)
        second = np.where(np.arange(len(ids)) == first[:, None], -np.inf, scores).argmax(1)
        best = np.stack([first, second], axis=1)
        confidences = np.take_along_axis(softmax(scores / self.temperature, axis=1), best, axis=1)
        return Answers(ids[best], confidences, self.unknown, scores.max(1))
