"""The space in which images and prototypes are compared: features are centred, whitened and compared by cosine."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import cholesky, lapack

SHRINKAGE = 0.3  # The covariance is shrunk at least this much towards a multiple of the identity.
BLOCK_VALUES = 2**24
Matmul = Callable[[np.ndarray, np.ndarray], np.ndarray]


def blocks(rows: int, columns: int) -> Iterator[slice]:
    """Yield row slices of a rows x columns matrix that is too large to hold in memory at once."""
    size = max(1, BLOCK_VALUES // max(1, columns))
    return (slice(start, start + size) for start in range(0, rows, size))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


class WhitenedSpace:
    """Whitens features by a within-class covariance that is shrunk towards a multiple of the identity.

    The fewer `degrees_of_freedom` the covariance was estimated from, the more it is shrunk.
    """

    def __init__(self, centre: np.ndarray, covariance: np.ndarray, degrees_of_freedom: float) -> None:
        width = len(covariance)
        squares, total = np.square(covariance).sum(dtype=np.float64), covariance.trace(dtype=np.float64)
        # A small sample needs more shrinkage: the oracle approximating shrinkage (OAS) of Chen, Wiesel, Eldar and Hero.
        excess = (degrees_of_freedom + 1) * (squares - total**2 / width)
        oas = min(1, (squares + total**2) / excess) if excess > 0 else 1
        shrinkage, mean_variance = max(oas, SHRINKAGE), max(total / width, 1e-12)
        shrunk = ((1 - shrinkage) * covariance).astype(np.float32)
        shrunk[np.diag_indices(width)] += shrinkage * mean_variance
        # Whitening matrices differ only by a rotation, and Cholesky whitening is several times faster than PCA.
        self.centre, self.whitener = centre, lapack.strtri(cholesky(shrunk, overwrite_a=True))[0]
        # `noise` is the expected squared distance of an unseen image from its class mean, after whitening. It is the
        # trace of the whitened OAS covariance.
        kept = (1 - oas) / (1 - shrinkage) if shrinkage > oas else 1
        self.noise = float(kept * width + (1 - kept) * mean_variance * np.square(self.whitener).sum(dtype=np.float64))

    def points(self, features: np.ndarray, matmul: Matmul = np.matmul) -> np.ndarray:
        """Return the features centred, whitened and L2-normalised."""
        return unit(self._whiten(features, matmul))

    def directions(self, means: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Whiten prototype means, and divide each by its length corrected for sampling noise.

        The correction lets a mean of few images compete fairly with a mean of many.
        """
        whitened = self._whiten(means)
        squared = np.square(whitened).sum(1)
        lengths = np.sqrt(np.maximum(squared - self.noise / counts, squared / 2 + 1e-12), dtype=np.float32)
        return whitened / lengths[:, None]

    def _whiten(self, features: np.ndarray, matmul: Matmul = np.matmul) -> np.ndarray:
        """Centre and whiten the leading columns that this space was fitted on, and drop any others."""
        return matmul(features[:, : len(self.centre)] - self.centre, self.whitener)


def nearest(points: np.ndarray, directions: np.ndarray, matmul: Matmul = np.matmul) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each point's closest direction, and its cosine with that direction."""
    which, cosines = np.empty(len(points), dtype=np.int64), np.empty(len(points), dtype=np.float32)
    for block in blocks(len(points), len(directions)):
        similarities = matmul(points[block], directions.T)
        which[block], cosines[block] = similarities.argmax(1), similarities.max(1)
    return which, cosines


def neighbours(points: np.ndarray, count: int, of: np.ndarray | None = None) -> np.ndarray:
    """Return the indices [queries, count] of each query's nearest points, unsorted and including itself.

    The queries are all points, or those at the indices `of`.
    """
    queries, count = points if of is None else points[of], min(count, len(points))
    parts = (-queries[block] @ points.T for block in blocks(len(queries), len(points)))
    return np.concatenate([np.argpartition(part, count - 1)[:, :count].copy() for part in parts])
