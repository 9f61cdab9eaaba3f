"""SIGTERM. Where there is unsaved training it is put off until all ranks can stop together; elsewhere it just kills."""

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
    """Only take note of SIGTERM in here. A program's own handler is left in charge.

    A launcher answers one rank's death by terminating the rest, before they have said why. So on several ranks an error
    leaves the noting on, until the watch has reported it in a block of its own.
    """
    global _received
    ours = signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, _note)
    if not ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGTERM, _note)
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
    """Raise on every rank if any has noted SIGTERM. All ranks call this together."""
    if collectives.maximum(_received)[0]:
        raise Terminated


def check_alone() -> None:
    """For places that ranks do not reach together. A single process can stop there too."""
    if collectives.world_size() == 1:
        check()


def _note(*_: object) -> None:
    global _received
    _received = True
