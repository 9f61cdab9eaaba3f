"""What a process learns from, and owes to, the launcher that started it. None of this imports torch."""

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
    """How many the launcher started, on all machines."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def local_processes() -> int:
    """How many of those are on this machine."""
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
    """Asked for several processes but not for --multi_gpu, Accelerate gives one an address to meet at, and no peers."""
    if not _by_accelerate() or "MASTER_ADDR" not in os.environ or "WORLD_SIZE" in os.environ:
        return
    with suppress(psutil.Error):
        if "MASTER_ADDR" not in psutil.Process(os.getppid()).environ():
            raise NcenetError(
                "Several processes were asked for, but the launcher started this one alone, so they cannot join into "
                "one group. Add --multi_gpu and leave out --cpu: it works on CPUs too, as in launch/two_cpus.yaml."
            )


def end_with_launcher() -> None:
    """Killing a launcher does not kill its processes, which would go on holding the run folder."""
    if not _by_accelerate() and "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    parent = os.getppid()

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        leave(ORPHANED)

    threading.Thread(target=follow, daemon=True).start()
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        # It listens before it starts us. If it died even before `parent` was read, we would join its successor's job.
        with suppress(TimeoutError):
            try:
                socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), 10).close()
            except ConnectionRefusedError:
                leave(ORPHANED)


def leave(message: str) -> NoReturn:
    """End this process now, from any thread. An orderly exit could wait for ever on ranks that are gone."""
    with suppress(OSError):
        sys.stderr.write(f"Error: {message}\n")
        sys.stderr.flush()
    os._exit(1)


def _by_accelerate() -> bool:
    """DeepSpeed launches leave the first variable unset. Users may export ACCELERATE_MIXED_PRECISION themselves."""
    return "ACCELERATE_DYNAMO_BACKEND" in os.environ or "ACCELERATE_CONFIG_DS_FIELDS" in os.environ


def _options(command: list[str]) -> list[str]:
    return [word for word in command if word.startswith("--num")]
