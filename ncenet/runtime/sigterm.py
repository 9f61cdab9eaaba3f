"""Deferring SIGTERM while there is unsaved training, until all ranks can stop together. Elsewhere it kills at once."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ncenet.runtime import collectives

_received = False


class Terminated(SystemExit):
    """Ends the process with the status that a shell reports for SIGTERM."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)

    def __str__(self) -> str:
        return "It received SIGTERM."


@contextmanager
def noted() -> Iterator[None]:
    """Within this block, SIGTERM only sets a flag for `check`. A handler that the program installed stays in place.

    When one rank dies, the launcher terminates the others before they can say why. So in a job of several ranks, an
    error leaves SIGTERM deferred until `Heartbeat` has reported it, in a `noted` block of its own.
    """
    global _received
    replaceable = signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, _record)
    if not replaceable or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGTERM, _record)
    restore = True
    try:
        yield
    except Exception:
        restore = collectives.world_size() == 1
        raise
    finally:
        if restore:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            _received = False


def check() -> None:
    """Raise `Terminated` on every rank if any has received SIGTERM. All ranks must call this together."""
    if collectives.maximum(_received)[0]:
        raise Terminated


def check_alone() -> None:
    """Call `check` only if this is the sole process. Use this where ranks do not arrive together."""
    if collectives.world_size() == 1:
        check()


def _record(*_: object) -> None:
    global _received
    _received = True
