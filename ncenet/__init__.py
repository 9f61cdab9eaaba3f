"""Continual generalized category discovery."""

from ncenet.api import (
    categories,
    compare,
    discover,
    evaluate,
    export,
    fit,
    merge,
    predict,
    prepare,
    rename,
    report,
    sweep,
    train,
    undo,
)
from ncenet.errors import NcenetError

__version__ = "0.5.0"
__all__ = [
    "NcenetError",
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
