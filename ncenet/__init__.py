"""Continual generalized category discovery."""

from ncenet.api import evaluate, prepare, train
from ncenet.errors import NcenetError

__version__ = "0.2.0"
__all__ = ["NcenetError", "evaluate", "prepare", "train"]
