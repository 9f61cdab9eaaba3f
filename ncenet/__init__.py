"""Continual generalized category discovery."""

from ncenet.api import categories, discover, evaluate, export, fit, merge, predict, prepare, rename, report, train, undo
from ncenet.errors import NcenetError

__version__ = "0.3.0"
__all__ = [
    "NcenetError",
    "categories",
    "discover",
    "evaluate",
    "export",
    "fit",
    "merge",
    "predict",
    "prepare",
    "rename",
    "report",
    "train",
    "undo",
]
