"""Work that one process does for the whole job, such as reading or writing the run folder.

Nothing here imports torch unless the job has several processes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_alone = ContextVar("alone", default=False)
_joined = False


@contextmanager
def joined() -> Iterator[None]:
    """Tell `on_first_rank` that every process of the job is running the same code in this block."""
    global _joined
    _joined = True
    try:
        yield
    finally:
        _joined = False


def is_joined() -> bool:
    return _joined


@contextmanager
def alone() -> Iterator[None]:
    """Make this thread act as a job of one process, whatever process group exists."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def is_alone() -> bool:
    return _alone.get()


def on_first_rank(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a function that all ranks call together and only the first one runs.

    Every rank gets its result, or its `NcenetError`. Such functions may call each other.
    """

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not _joined or is_alone():
            return function(*args, **kwargs)

        from ncenet.runtime.collectives import broadcast_result

        return broadcast_result(alone()(partial(function, *args, **kwargs)))

    return wrapper
