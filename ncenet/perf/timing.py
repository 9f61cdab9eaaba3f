"""Timers that wait for the device and for every rank."""

import time
from collections.abc import Callable

import torch

from ncenet.runtime import collectives

CPU = torch.device("cpu")


def seconds_of(work: Callable[[], object], device: torch.device = CPU) -> float:
    """Return the seconds that one call of `work` takes on the slowest rank."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    collectives.barrier()
    started = time.perf_counter()
    work()
    synchronize(device)
    return collectives.maximum(time.perf_counter() - started)[0]


def seconds_each(work: Callable[[], object], least: float, device: torch.device = CPU) -> float:
    """Return the mean seconds per call, measured over at least `least` seconds.

    Calls run in rounds, and the device is synchronised only between rounds.
    """

    def repeat(count: int) -> None:
        for _ in range(count):
            work()

    calls, taken = 1, seconds_of(work, device)
    while taken < least:
        more = max(1, min(4 * calls, int(calls * (least / taken - 1))))
        taken += seconds_of(lambda: repeat(more), device)  # noqa: B023
        calls += more
    return taken / calls
