"""Clocks that wait for the device and for every rank."""

import time
from collections.abc import Callable

import torch

from ncenet.runtime import collectives

CPU = torch.device("cpu")


def seconds_of(work: Callable[[], object], device: torch.device = CPU) -> float:
    """The slowest rank's."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    collectives.barrier()
    started = time.perf_counter()
    work()
    synchronize(device)
    return collectives.maximum(time.perf_counter() - started)[0]


def seconds_each(work: Callable[[], object], least: float, device: torch.device = CPU) -> float:
    """The mean over at least `least` seconds. Calls run in rounds, within which nothing waits for the device."""

    def repeat(count: int) -> None:
        for _ in range(count):
            work()

    calls, taken = 1, seconds_of(work, device)
    while taken < least:
        more = max(1, min(4 * calls, int(calls * (least / taken - 1))))
        taken += seconds_of(lambda: repeat(more), device)  # noqa: B023
        calls += more
    return taken / calls
