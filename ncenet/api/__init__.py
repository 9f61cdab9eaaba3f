"""The Python API. PyTorch is imported only once the arguments are known to be good, so mistakes show at once."""

from ncenet.api.benchmarks import evaluate, prepare, train
from ncenet.api.comparisons import compare, sweep
from ncenet.api.own_images import categories, discover, export, fit, merge, predict, rename, report, undo

__all__ = [
    "categories",
    "compare",
    "discover",
    "evaluate",
    "export",
    "fit",
    "merge",
    "predict",
    "prepare",
    "rename",
    "report",
    "sweep",
    "train",
    "undo",
]
