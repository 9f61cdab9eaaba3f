"""The within-class covariance, which all categories share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ncenet.discovery.clusters import NONE, group_sums
from ncenet.discovery.whitening import WhitenedSpace, blocks


@dataclass(frozen=True)
class Covariance:
    centre: np.ndarray  # The average of the labelled classes' means.
    matrix: np.ndarray
    degrees_of_freedom: int

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray) -> Self:
        sums, counts = group_sums(features, labels, labels.max() + 1)
        means = (sums / np.maximum(counts, 1)[:, None]).astype(np.float32)
        rows, scatter = np.flatnonzero(labels != NONE), np.zeros((features.shape[1],) * 2, dtype=np.float32)
        for block in blocks(len(rows), features.shape[1]):
            residuals = features[rows[block]] - means[labels[rows[block]]]
            scatter += residuals.T @ residuals
        degrees_of_freedom = int(len(rows) - np.count_nonzero(counts))
        return cls(means[counts > 0].mean(0), scatter / max(1, degrees_of_freedom), degrees_of_freedom)

    def first(self, width: int) -> Self:
        """Return the covariance of the first `width` features."""
        return type(self)(self.centre[:width], self.matrix[:width, :width], self.degrees_of_freedom)

    def pooled(self, other: Self) -> Self:
        """Return the covariance of both samples' residuals together. The centre stays."""
        degrees_of_freedom = self.degrees_of_freedom + other.degrees_of_freedom
        share = other.degrees_of_freedom / max(1, degrees_of_freedom)
        return type(self)(self.centre, self.matrix + share * (other.matrix - self.matrix), degrees_of_freedom)

    @cached_property
    def space(self) -> WhitenedSpace:
        return WhitenedSpace(self.centre, self.matrix, self.degrees_of_freedom)
