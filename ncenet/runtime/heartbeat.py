"""Heartbeats between ranks, so that when one fails, dies or loses the network, all others stop and say why.

Collectives cannot do this: a rank that waits in one learns nothing until it times out, and even then not the cause. So
a thread on each rank increments a counter in the launcher's key-value store, and watches the next rank's counter. The
first cause of failure that any rank writes to the store is the one that all ranks report.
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

# Seconds between heartbeats. Silence is counted in ticks, not by the clock, so a suspended job does not time out.
TICK = 0.25
ALARM_TIMEOUT = 2.0  # This timeout, in seconds, applies once a rank has seen what may be a failed collective.
GRACE = 2.0  # The main thread gets this many seconds to raise the error itself before the process is ended.
START_UP_TIMEOUTS = 6  # A first heartbeat may take this many timeouts: imports are slow on a busy file system.
RESUME = "Repeat the command to resume."
_instance_numbers = itertools.count()


def timeout() -> float:
    """Return the seconds of silence after which a rank counts as dead.

    The default is below the 30 seconds after which a launcher sends SIGKILL.
    """
    text = os.environ.get("NCENET_TIMEOUT") or "20"
    with suppress(ValueError):
        if 1 <= float(text) <= 86400:
            return float(text)
    raise NcenetError(f"NCENET_TIMEOUT={text} is not a number of seconds from 1 to 86400.")


class Heartbeat:
    """A context manager that sends this rank's heartbeats and watches those of the next rank."""

    def __init__(self) -> None:
        self._timeout = timeout()
        try:
            rendezvous = dist.rendezvous("env://", timeout=timedelta(seconds=START_UP_TIMEOUTS * self._timeout))
            store, self._rank, self._ranks = next(rendezvous)
        except (RuntimeError, ValueError) as error:
            raise NcenetError(
                f"The launcher's {launcher.processes()} processes did not join into one group: {brief(error)}"
            ) from error
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = dist.PrefixStore(f"ncenet/{attempt}/{next(_instance_numbers)}", store)
        self._store.set(f"host/{self._rank}", socket.gethostname())
        self._proposed_cause = self._cause = ""  # This rank proposes a cause, and all ranks agree on one.
        self._alarmed, self._ticks_without_store = False, 0
        self._cause_known, self._closed = threading.Event(), threading.Event()
        # A call to the store can block for ever if the network is down, so the watchdog thread never makes one.
        self._threads = [threading.Thread(target=task, daemon=True) for task in (self._send_and_check, self._watchdog)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def check_device(self, device: str) -> None:
        """Check that all ranks use one kind of device. Otherwise they would pick different back ends and hang."""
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
        if _is_unexpected(error):
            raise NcenetError(self._cause) from error

    def _report(self, error: BaseException) -> None:
        """Tell the other ranks about `error`, unless another rank's failure caused it. Wait for the agreed cause."""
        if _is_unexpected(error):  # A collective may have failed because another rank died.
            self._alarmed = True
            if not self._cause_known.wait(ALARM_TIMEOUT + 6 * TICK):
                traceback.print_exception(error)
        reason = error if isinstance(error, NcenetError) else brief(error)
        self._proposed_cause = self._proposed_cause or f"{_name(self._rank, socket.gethostname())} stopped: {reason}"
        self._cause_known.wait()

    def _send_and_check(self) -> None:
        store, peer = self._store, (self._rank + 1) % self._ranks
        beats, silence = 0, 0.0
        try:
            while not store.check(["cause"]):
                store.add(f"beats/{self._rank}", 1)
                latest, alarm = store.add(f"beats/{peer}", 0), store.add("alarm", int(self._alarmed))
                beats, silence = latest, 0 if latest != beats else silence + TICK
                self._ticks_without_store = 0
                if not beats and silence > START_UP_TIMEOUTS * self._timeout:
                    self._proposed_cause = f"Rank {peer} never started, so the processes did not join into one group."
                elif beats and silence > (ALARM_TIMEOUT if alarm else self._timeout):
                    host = store.get(f"host/{peer}").decode()
                    self._proposed_cause = f"{_name(peer, host)} died or stopped answering. {RESUME}"
                if self._proposed_cause:
                    store.compare_set("cause", "", self._proposed_cause)
                elif self._closed.wait(TICK):
                    return
            self._cause = store.get("cause").decode()
            # The store dies with the first machine's processes, so wait briefly until all ranks have read the cause.
            deadline = time.monotonic() + 4 * TICK
            store.add("told", 1)
            while store.add("told", 0) < self._ranks and time.monotonic() < deadline:
                time.sleep(TICK / 5)
        except RuntimeError:
            self._lose_contact()
        self._cause_known.set()

    def _watchdog(self) -> None:
        """Notice when the store stops answering, and end the process if the main thread is stuck after a failure."""
        while not self._cause_known.is_set():
            if self._closed.wait(TICK):
                return
            self._ticks_without_store += 1
            if self._ticks_without_store * TICK > self._timeout:
                self._lose_contact()
        if not self._closed.wait(GRACE):
            launcher.leave(self._cause)

    def _lose_contact(self) -> None:
        self._cause = self._cause or f"Lost contact with the first machine, {os.environ['MASTER_ADDR']}. {RESUME}"
        self._cause_known.set()


def _name(rank: int, host: str) -> str:
    return f"Rank {rank} on {host}"


def _is_unexpected(error: BaseException | None) -> bool:
    return isinstance(error, Exception) and not isinstance(error, NcenetError)
