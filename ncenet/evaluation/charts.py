"""Charts that TensorBoard and the report share."""

import io
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

SIZE, DPI = (5, 4), 200


def chart(**labels: Any) -> Axes:
    return Figure(figsize=SIZE, dpi=DPI, layout="constrained").add_subplot(**labels)


def png(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    cast(Figure, axes.figure).savefig(buffer, format="png")
    return buffer.getvalue()


def confusion_chart(session: int, counts: np.ndarray, base_classes: int, columns: str) -> bytes:
    """Return a PNG of the row-normalised confusion matrix. `columns` is the label of the x axis."""
    axes = chart(title=f"Session {session}", xlabel=columns, ylabel="True class")
    shares = axes.imshow(counts / counts.sum(1, keepdims=True), vmin=0, vmax=1, cmap="Blues")
    axes.figure.colorbar(shares, shrink=0.8, label="Share of the true class")
    axes.locator_params(integer=True)
    if base_classes < len(counts):
        for line in (axes.axhline, axes.axvline):
            line(base_classes - 0.5, color="tab:orange", linewidth=1)
    return png(axes)
