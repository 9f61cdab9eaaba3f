"""Progress bars and notes on standard error, from the first rank only."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def bar(label: str, unit: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """Return a bar with the time left. A short wait shows none, and a log file gets a line every half minute."""
    pace = {"leave": False, "delay": 0.5} if sys.stderr.isatty() else {"mininterval": 30, "maxinterval": 60, "delay": 2}
    return tqdm(items, desc=label, unit=f" {unit}", dynamic_ncols=True, disable=not is_first_rank(), **pace, **options)


def note(message: str) -> None:
    if is_first_rank():
        tqdm.write(message, file=sys.stderr)
