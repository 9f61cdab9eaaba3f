"""Undoing `accelerate launch`'s default of one thread, which would leave all but one of a CPU's cores idle."""

import os
from contextlib import suppress

import psutil


def restore_threads() -> None:
    """Share this machine's cores among its ranks, unless the user chose a thread count. Call before importing torch."""
    if "ACCELERATE_MIXED_PRECISION" not in os.environ or os.environ.get("OMP_NUM_THREADS") != "1":
        return
    with suppress(psutil.Error):
        launcher = psutil.Process(os.getppid())
        if "OMP_NUM_THREADS" in launcher.environ() or any("threads" in word for word in _options(launcher.cmdline())):
            return
        cores = psutil.cpu_count(logical=False) or 1
        if hasattr(os, "sched_getaffinity"):
            cores = min(cores, len(os.sched_getaffinity(0)))
        os.environ["OMP_NUM_THREADS"] = str(max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))))


def _options(command: list[str]) -> list[str]:
    return [word for word in command if word.startswith("--num")]
