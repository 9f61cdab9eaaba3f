"""Timing the evaluation's k-means against scikit-learn's."""

import time
from functools import partial

import numpy as np
from sklearn.cluster import KMeans

from ncenet.discovery.clusters import group_sums
from ncenet.discovery.whitening import unit
from ncenet.evaluation.kmeans import kmeans
from ncenet.perf.plan import Plan, Table

POINTS, WIDTH, CLUSTERS = 10_000, 768, 100
CENTRE_SCALE = 0.3  # Centres are close relative to the noise, so classes overlap as real ones do.


def measure_kmeans(plan: Plan) -> Table:
    restarts, count = plan.config("paper").evaluation.restarts, plan.scaled(POINTS, 2 * CLUSTERS)
    random = np.random.default_rng(0)
    centres = CENTRE_SCALE * random.standard_normal((CLUSTERS, WIDTH), np.float32)
    points = unit(centres[np.arange(count) % CLUSTERS] + random.standard_normal((count, WIDTH), np.float32))
    cases = {
        "scikit-learn": KMeans(CLUSTERS, n_init=restarts, random_state=0).fit_predict,
        "ncenet": partial(kmeans, clusters=CLUSTERS, seed=0, restarts=restarts),
    }
    rows: dict[str, dict[str, float]] = {}
    for case, cluster in cases.items():
        started = time.perf_counter()
        labels = cluster(points)
        taken = time.perf_counter() - started
        sums, counts = group_sums(points, labels, CLUSTERS)
        inertia = np.square(points - (sums / counts[:, None])[labels]).sum()
        rows[case] = {"Seconds": taken, "Inertia": float(inertia)}
        rows[case]["x scikit-learn"] = rows["scikit-learn"]["Seconds"] / taken
    return Table(f"k-means: {count:,} x {WIDTH} into {CLUSTERS}, best of {restarts}", rows)
