"""The Python API. Each function imports its slow libraries late, so that most mistakes show at once."""

from ncenet.api.benchmarks import evaluate, prepare, train
from ncenet.api.comparisons import compare, sweep
from ncenet.api.own_images import categories, discover, export, fit, load, merge, predict, rename, report, undo

__all__ = [
    "categories",
    "compare",
    "discover",
    "evaluate",
    "export",
    "fit",
    "load",
    "merge",
    "predict",
    "prepare",
    "rename",
    "report",
    "sweep",
    "train",
    "undo",
]
