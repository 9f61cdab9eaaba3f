"""The HTML report's charts, as base64 PNG, and the layout of its category map."""

import base64
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.manifold import TSNE

from ncenet.evaluation.charts import chart, confusion_chart, png
from ncenet.runs.edit_log import SessionEntry


def growth(sessions: Sequence[SessionEntry]) -> str:
    axes = chart(xlabel="Session", ylabel="Categories")
    added = np.array([len(session.names) for session in sessions])
    earlier = added.cumsum() - added
    earlier[0], added[0] = added[0], 0
    axes.bar(range(len(added)), earlier, color="#9db4d0", label="Known")
    axes.bar(range(len(added)), added, bottom=earlier, color="tab:orange", label="New in the session")
    axes.set_ylim(0, 1.15 * (earlier + added).max())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(loc="upper left", ncols=2, frameon=False)
    return _base64(png(axes))


def accuracy(entries: Sequence[Mapping[str, Any]]) -> str:
    axes = chart(xlabel="Session", ylabel="Percent")
    for kind, title, style in (("classifier", "classifier", "o-"), ("kmeans", "k-means", ".:")):
        for group, colour in (("all", "black"), ("old", "tab:blue"), ("new", "tab:orange")):
            scores = np.array([entry[kind][group] for entry in entries], dtype=float)
            axes.plot(
                [entry["session"] for entry in entries],
                scores,
                style,
                color=colour,
                markersize=4,
                label=f"{group.title()}, {title}",
            )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(ncols=2, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    return _base64(png(axes))


def confusion(session: int, counts: np.ndarray, base_classes: int) -> str:
    return _base64(confusion_chart(session, counts, base_classes, "Matched category"))


def lay_out(points: np.ndarray) -> tuple[int, list[tuple[int, int]]]:
    """Give each point its own grid cell, near its t-SNE position.

    Return the number of columns, and each point's (row, column), counted from 1.
    """
    perplexity = min(30, max(1, (len(points) - 1) / 3))
    places = TSNE(perplexity=perplexity, init="random", random_state=0, max_iter=500).fit_transform(points)
    rows = math.ceil(math.sqrt(len(points)))
    columns = math.ceil(1.7 * rows)
    places = (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9) * (rows - 1, columns - 1)
    cells = list(np.ndindex(rows, columns))
    _, chosen = linear_sum_assignment(cdist(places, cells, "sqeuclidean"))
    return columns, [(cells[cell][0] + 1, cells[cell][1] + 1) for cell in chosen]


def _base64(image: bytes) -> str:
    return base64.b64encode(image).decode()
