"""The span in which a launch's processes work as one. A process with no launcher imports no torch here."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ncenet.runtime import launcher

Result = TypeVar("Result")


@contextmanager
def job() -> Iterator[None]:
    """Join the other processes. If any of them fails or dies in here, all stop."""
    launcher.refuse_lone_process()
    if launcher.processes() == 1:
        yield
        if "LOCAL_RANK" in os.environ:  # A launcher gives even one process a group.
            from ncenet.runtime.collectives import disband

            atexit.unregister(disband)
            atexit.register(disband)
        return

    from ncenet.runtime.heartbeat import Heartbeat

    with Heartbeat() as watch:
        from ncenet.runtime.accelerator import join
        from ncenet.runtime.collectives import barrier, disband
        from ncenet.runtime.devices import uses_gpu

        atexit.unregister(disband)  # After a failure it could wait for ever.
        watch.check_device("a GPU" if uses_gpu() else "the CPU")
        join()
        yield
        barrier()
    atexit.register(disband)


def once(work: Callable[[], Result]) -> Result:
    """`distributed.on_first_rank`, for code that runs before torch is needed."""
    if launcher.processes() == 1:
        return work()

    from ncenet.runtime.collectives import on_first_rank

    return on_first_rank(work)
