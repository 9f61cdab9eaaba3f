"""Working with the launcher (accelerate or torchrun) that started this process. This module does not import torch."""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

import psutil

from ncenet.errors import NcenetError

ORPHANED = "The launcher is gone. Repeat the command to resume."


def processes() -> int:
    """Return the number of processes that the launcher started on all machines."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def local_processes() -> int:
    """Return the number of processes that the launcher started on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def restore_threads() -> None:
    """Undo `accelerate launch`'s default of one thread, unless the user chose it. Call before importing torch."""
    if not _by_accelerate() or os.environ.get("OMP_NUM_THREADS") != "1":
        return
    with suppress(psutil.Error):
        launcher = psutil.Process(os.getppid())
        if "OMP_NUM_THREADS" in launcher.environ() or any("threads" in word for word in _options(launcher.cmdline())):
            return
        cores = psutil.cpu_count(logical=False) or 1
        if hasattr(os, "sched_getaffinity"):
            cores = min(cores, len(os.sched_getaffinity(0)))
        os.environ["OMP_NUM_THREADS"] = str(max(1, cores // local_processes()))


def refuse_lone_process() -> None:
    """Raise if Accelerate was asked for several processes but started only this one.

    That happens without --multi_gpu: the process gets a MASTER_ADDR, but no WORLD_SIZE and no peers.
    """
    if not _by_accelerate() or "MASTER_ADDR" not in os.environ or "WORLD_SIZE" in os.environ:
        return
    with suppress(psutil.Error):
        if "MASTER_ADDR" not in psutil.Process(os.getppid()).environ():
            raise NcenetError(
                "Several processes were asked for, but the launcher started this one alone, so they cannot join into "
                "one group. Add --multi_gpu and leave out --cpu: it works on CPUs too, as in launch/two_cpus.yaml."
            )


def end_with_launcher() -> None:
    """Make this process exit when its launcher dies. It would otherwise live on and keep the run folder locked."""
    if not _by_accelerate() and "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    parent = os.getppid()

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        leave(ORPHANED)

    threading.Thread(target=follow, daemon=True).start()
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        # The launcher may have died before `parent` was read, and this process would then join the next launch's job.
        # A launcher opens its port before it starts any process, so a refused connection means that it is gone.
        with suppress(TimeoutError):
            try:
                socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), 10).close()
            except ConnectionRefusedError:
                leave(ORPHANED)


def leave(message: str) -> NoReturn:
    """Print `message` and exit at once, from any thread. A clean exit could wait for ever on ranks that are gone."""
    with suppress(OSError):
        sys.stderr.write(f"Error: {message}\n")
        sys.stderr.flush()
    os._exit(1)


def _by_accelerate() -> bool:
    """Return whether `accelerate launch` started this process.

    DeepSpeed launches set only the second variable. ACCELERATE_MIXED_PRECISION is not used, as users may export it.
    """
    return "ACCELERATE_DYNAMO_BACKEND" in os.environ or "ACCELERATE_CONFIG_DS_FIELDS" in os.environ


def _options(command: list[str]) -> list[str]:
    return [word for word in command if word.startswith("--num")]
