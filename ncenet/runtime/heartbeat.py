"""When one rank fails, dies or is cut off, every other one stops and says why.

Collectives cannot do this: a rank that waits in one learns nothing until it times out, and then not the cause. So each
rank's thread counts heartbeats into the launcher's key-value store and checks those of the next rank. The first cause
that anyone writes there is the job's.
"""

import itertools
import os
import socket
import threading
import time
import traceback
from contextlib import suppress
from datetime import timedelta
from typing import Self

import torch.distributed as dist

from ncenet.errors import NcenetError, brief
from ncenet.runtime import launcher, sigterm

# Silence is counted in ticks, not by the clock, so that a job that was suspended as a whole wakes in good health.
TICK = 0.25
ROLL_CALL = 2.0  # Seconds to answer in, once some rank has seen a collective fail.
GRACE = 2.0  # Seconds for the main thread to raise the cause itself, before the process is ended around it.
START_UP = 6  # A rank's first heartbeat may take this many timeouts: imports are slow on a busy file system.
RESUME = "Repeat the command to resume."
_watches = itertools.count()


def timeout() -> float:
    """Seconds of silence after which a rank counts as dead. The default beats a launcher's SIGKILL, at 30."""
    text = os.environ.get("NCENET_TIMEOUT") or "20"
    with suppress(ValueError):
        if 1 <= float(text) <= 86400:
            return float(text)
    raise NcenetError(f"NCENET_TIMEOUT={text} is not a number of seconds from 1 to 86400.")


class Heartbeat:
    def __init__(self) -> None:
        self._timeout = timeout()
        try:
            meeting = dist.rendezvous("env://", timeout=timedelta(seconds=START_UP * self._timeout))
            store, self._rank, self._ranks = next(meeting)
        except (RuntimeError, ValueError) as error:
            raise NcenetError(
                f"The launcher's {launcher.processes()} processes did not join into one group: {brief(error)}"
            ) from error
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = dist.PrefixStore(f"ncenet/{attempt}/{next(_watches)}", store)
        self._store.set(f"host/{self._rank}", socket.gethostname())
        self._offer = self._cause = ""  # What this rank would blame, and what the job does.
        self._alarmed, self._ticks_cut_off = False, 0
        self._settled, self._closed = threading.Event(), threading.Event()
        # Only the first touches the store, where a call can block for ever if the network is down.
        self._threads = [threading.Thread(target=task, daemon=True) for task in (self._listen, self._guard)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def check_device(self, device: str) -> None:
        """Ranks on different kinds of device would choose different back ends, and wait for each other in vain."""
        first = self._store.compare_set("device", "", device).decode()
        if first != device:
            raise NcenetError(
                f"This process would use {device}, and another one {first}. "
                "Give every machine a working GPU, or hide all GPUs with CUDA_VISIBLE_DEVICES=-1."
            )

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with sigterm.noted():
            if error is not None:
                self._report(error)
            self._closed.set()
            for thread in self._threads:
                thread.join(GRACE)
        if _unexplained(error):
            raise NcenetError(self._cause) from error

    def _report(self, error: BaseException) -> None:
        """Tell the others of `error`, unless it only follows from a failure elsewhere, and wait for the job's cause."""
        if _unexplained(error):  # It may be a collective that has lost its peer.
            self._alarmed = True
            if not self._settled.wait(ROLL_CALL + 6 * TICK):
                traceback.print_exception(error)
        reason = error if isinstance(error, NcenetError) else brief(error)
        self._offer = self._offer or f"{_name(self._rank, socket.gethostname())} stopped: {reason}"
        self._settled.wait()

    def _listen(self) -> None:
        store, ward = self._store, (self._rank + 1) % self._ranks
        beats, silence = 0, 0.0
        try:
            while not store.check(["cause"]):
                store.add(f"beats/{self._rank}", 1)
                heard, alarm = store.add(f"beats/{ward}", 0), store.add("alarm", int(self._alarmed))
                beats, silence = heard, 0 if heard != beats else silence + TICK
                self._ticks_cut_off = 0
                if not beats and silence > START_UP * self._timeout:
                    self._offer = f"Rank {ward} never started, so the processes did not join into one group."
                elif beats and silence > (ROLL_CALL if alarm else self._timeout):
                    host = store.get(f"host/{ward}").decode()
                    self._offer = f"{_name(ward, host)} died or stopped answering. {RESUME}"
                if self._offer:
                    store.compare_set("cause", "", self._offer)
                elif self._closed.wait(TICK):
                    return
            self._cause = store.get("cause").decode()
            # The store ends with the first machine's processes, so they stay until the rest have read it.
            deadline = time.monotonic() + 4 * TICK
            store.add("told", 1)
            while store.add("told", 0) < self._ranks and time.monotonic() < deadline:
                time.sleep(TICK / 5)
        except RuntimeError:
            self._lose_contact()
        self._settled.set()

    def _guard(self) -> None:
        while not self._settled.is_set():
            if self._closed.wait(TICK):
                return
            self._ticks_cut_off += 1
            if self._ticks_cut_off * TICK > self._timeout:
                self._lose_contact()
        if not self._closed.wait(GRACE):
            launcher.leave(self._cause)

    def _lose_contact(self) -> None:
        self._cause = self._cause or f"Lost contact with the first machine, {os.environ['MASTER_ADDR']}. {RESUME}"
        self._settled.set()


def _name(rank: int, host: str) -> str:
    return f"Rank {rank} on {host}"


def _unexplained(error: BaseException | None) -> bool:
    return isinstance(error, Exception) and not isinstance(error, NcenetError)
