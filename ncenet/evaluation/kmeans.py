"""scikit-learn's k-means, with the k-means++ initialisation of all restarts computed together.

Initialisation takes most of scikit-learn's time, as it reads every point once for each centre of each restart.
"""

import warnings
from typing import Any

import numpy as np

RESTARTS_PER_BATCH = 16


def kmeans(features: np.ndarray, clusters: int, seed: int, restarts: int) -> np.ndarray:
    """Return each point's cluster, from the run with the lowest inertia among `restarts` runs from k-means++."""
    pending: list[np.ndarray] = []

    def start(points: np.ndarray, _: int, random_state: np.random.RandomState) -> np.ndarray:
        if not pending:
            pending.extend(_initial_centres(points, clusters, min(restarts, RESTARTS_PER_BATCH), random_state))
        return points[pending.pop(0)]

    return _fit(features, clusters, init=start, n_init=restarts, random_state=seed)


def kmeans_from(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return _fit(features, len(centres), init=centres, n_init=1)


def _fit(features: np.ndarray, clusters: int, **options: Any) -> np.ndarray:
    from sklearn.cluster import KMeans  # This import takes half a second, and most commands do not need it.
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Collapsed features just score low.
        return KMeans(clusters, **options).fit_predict(features)


def _initial_centres(points: np.ndarray, clusters: int, restarts: int, random: np.random.RandomState) -> np.ndarray:
    """Return the row indices [restarts, clusters] of the initial centres, chosen by greedy k-means++.

    The random draws and the rounding follow scikit-learn's, so that a seed gives the same clusters as it does there.
    """
    count, trials, each = len(points), 2 + int(np.log(clusters)), np.arange(restarts)
    ones, points64 = np.ones(count, points.dtype), points.astype(np.float64)
    squares = np.einsum("ij,ij->i", points64, points64)

    def distances(rows: np.ndarray) -> np.ndarray:
        squared = (-2 * points64[rows.ravel()]) @ points64.T
        squared += squares[rows.ravel(), None]
        squared += squares
        return squared.astype(points.dtype).clip(0).reshape(*rows.shape, count)

    chosen, draws = np.empty((restarts, clusters), dtype=np.int64), np.empty((clusters - 1, restarts, trials))
    for restart in each:
        chosen[restart, 0] = random.choice(count, p=ones / ones.sum())
        draws[:, restart] = random.uniform(size=(clusters - 1, trials))
    closest = distances(chosen[:, 0])
    inertia = np.array([row @ ones for row in closest])
    for centre, uniforms in enumerate(draws, 1):
        tried = np.array(list(map(np.searchsorted, closest.cumsum(1), uniforms * inertia[:, None]))).clip(0, count - 1)
        outcomes = np.minimum(distances(tried), closest[:, None])  # [restarts, trials, points]
        inertias = outcomes @ ones
        best = inertias.argmin(1)
        chosen[:, centre], closest, inertia = tried[each, best], outcomes[each, best], inertias[each, best]
    return chosen
