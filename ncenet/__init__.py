"""Continual generalized category discovery."""

from ncenet.api import (
    categories,
    compare,
    discover,
    evaluate,
    export,
    fit,
    load,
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
from ncenet.version import __version__

__all__ = [
    "NcenetError",
    "__version__",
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
