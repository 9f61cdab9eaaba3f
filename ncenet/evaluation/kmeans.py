"""scikit-learn's k-means, with all restarts seeded in one pass over the points.

Seeding is most of its time, as it reads every point once for each centre of each restart.
"""

import warnings
from typing import Any

import numpy as np

SEEDED_TOGETHER = 16


def kmeans(features: np.ndarray, clusters: int, seed: int, restarts: int) -> np.ndarray:
    """The assignment of lowest inertia among `restarts` runs from k-means++."""
    waiting: list[np.ndarray] = []

    def start(points: np.ndarray, _: int, random_state: np.random.RandomState) -> np.ndarray:
        if not waiting:
            waiting.extend(_seeds(points, clusters, min(restarts, SEEDED_TOGETHER), random_state))
        return points[waiting.pop(0)]

    return _fit(features, clusters, init=start, n_init=restarts, random_state=seed)


def kmeans_from(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return _fit(features, len(centres), init=centres, n_init=1)


def _fit(features: np.ndarray, clusters: int, **options: Any) -> np.ndarray:
    from sklearn.cluster import KMeans  # It takes half a second, and most commands never come here.
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Collapsed features just score low.
        return KMeans(clusters, **options).fit_predict(features)


def _seeds(points: np.ndarray, clusters: int, restarts: int, random: np.random.RandomState) -> np.ndarray:
    """[restarts, clusters] rows, by greedy k-means++: of a few points drawn by squared distance, the best is kept.

    The draws and the rounding follow scikit-learn's, so that a seed gives the clusters that it gives there.
    """
    count, trials, each = len(points), 2 + int(np.log(clusters)), np.arange(restarts)
    ones, wide = np.ones(count, points.dtype), points.astype(np.float64)
    squares = np.einsum("ij,ij->i", wide, wide)

    def distances(rows: np.ndarray) -> np.ndarray:
        squared = (-2 * wide[rows.ravel()]) @ wide.T
        squared += squares[rows.ravel(), None]
        squared += squares
        return squared.astype(points.dtype).clip(0).reshape(*rows.shape, count)

    chosen, draws = np.empty((restarts, clusters), dtype=np.int64), np.empty((clusters - 1, restarts, trials))
    for restart in each:
        chosen[restart, 0] = random.choice(count, p=ones / ones.sum())
        draws[:, restart] = random.uniform(size=(clusters - 1, trials))
    closest = distances(chosen[:, 0])
    inertia = np.array([row @ ones for row in closest])
    for centre, shares in enumerate(draws, 1):
        offered = np.array(list(map(np.searchsorted, closest.cumsum(1), shares * inertia[:, None]))).clip(0, count - 1)
        outcomes = np.minimum(distances(offered), closest[:, None])  # [restarts, trials, points]
        inertias = outcomes @ ones
        best = inertias.argmin(1)
        chosen[:, centre], closest, inertia = offered[each, best], outcomes[each, best], inertias[each, best]
    return chosen
