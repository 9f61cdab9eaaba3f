"""The space in which images and categories are compared: centred, whitened, and by cosine."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cholesky, lapack

SHRINKAGE = 0.3
BLOCK_VALUES = 2**24


def blocks(rows: int, columns: int) -> Iterator[slice]:
    """Slices of a rows x columns matrix that is too large to form."""
    size = max(1, BLOCK_VALUES // max(1, columns))
    return (slice(start, start + size) for start in range(0, rows, size))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


class WhitenedSpace:
    """Whitens by a within-class covariance from `degrees_of_freedom` degrees of degrees_of_freedom, shrunk towards a sphere."""

    def __init__(self, centre: np.ndarray, covariance: np.ndarray, degrees_of_freedom: float) -> None:
        width = len(covariance)
        squares, total = np.square(covariance).sum(dtype=np.float64), covariance.trace(dtype=np.float64)
        # The oracle approximating shrinkage of Chen, Wiesel, Eldar and Hero, which is what a small sample needs.
        excess = (degrees_of_freedom + 1) * (squares - total**2 / width)
        needed = min(1, (squares + total**2) / excess) if excess > 0 else 1
        used, sphere = max(needed, SHRINKAGE), max(total / width, 1e-12)
        shrunk = ((1 - used) * covariance).astype(np.float32)
        shrunk[np.diag_indices(width)] += used * sphere
        # Whiteners differ only by a rotation, and Cholesky's is several times quicker than the principal axes.
        self.centre, self.whitener = centre, lapack.strtri(cholesky(shrunk, overwrite_a=True))[0]
        # The squared distance of an unseen image from its class's mean: the trace of the best estimate, whitened.
        kept = (1 - needed) / (1 - used) if used > needed else 1
        self.noise = float(kept * width + (1 - kept) * sphere * np.square(self.whitener).sum(dtype=np.float64))

    def points(self, features: np.ndarray) -> np.ndarray:
        return unit(self._whiten(features))

    def directions(self, means: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Means over their lengths less sampling noise, so that one of few images competes evenly with one of many."""
        whitened = self._whiten(means)
        squared = np.square(whitened).sum(1)
        lengths = np.sqrt(np.maximum(squared - self.noise / counts, squared / 2 + 1e-12), dtype=np.float32)
        return whitened / lengths[:, None]

    def _whiten(self, features: np.ndarray) -> np.ndarray:
        """A space for only the first features ignores the rest."""
        return (features[:, : len(self.centre)] - self.centre) @ self.whitener


def nearest(points: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's closest direction, and the cosine with it."""
    which, cosines = np.empty(len(points), dtype=np.int64), np.empty(len(points), dtype=np.float32)
    for block in blocks(len(points), len(directions)):
        similarities = points[block] @ directions.T
        which[block], cosines[block] = similarities.argmax(1), similarities.max(1)
    return which, cosines


def neighbours(points: np.ndarray, count: int, of: np.ndarray | None = None) -> np.ndarray:
    """[queries, count]: the closest points to each point, or to each of those at `of`. Itself is among them."""
    queries, count = points if of is None else points[of], min(count, len(points))
    parts = (-queries[block] @ points.T for block in blocks(len(queries), len(points)))
    return np.concatenate([np.argpartition(part, count - 1)[:, :count].copy() for part in parts])
