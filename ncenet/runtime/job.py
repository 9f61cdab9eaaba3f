"""Join the process group for a command, and leave it afterwards. A single process imports no torch here."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ncenet.runtime import first_rank, launcher


@contextmanager
def job() -> Iterator[None]:
    """Run a command together with the launcher's other processes. If any of them fails or dies, all stop."""
    if first_rank.is_joined():  # One command has called another.
        yield
        return
    launcher.refuse_lone_process()
    if launcher.processes() == 1:
        yield
        if "LOCAL_RANK" in os.environ:  # A launcher gives even one process a group.
            from ncenet.runtime.collectives import destroy_group

            atexit.unregister(destroy_group)
            atexit.register(destroy_group)
        return

    from ncenet.runtime.heartbeat import Heartbeat

    with Heartbeat() as heartbeat:
        from ncenet.runtime.accelerator import join
        from ncenet.runtime.collectives import barrier, destroy_group
        from ncenet.runtime.devices import uses_gpu

        atexit.unregister(destroy_group)  # After a failure, destroying the group could wait for ever.
        heartbeat.check_device("a GPU" if uses_gpu() else "the CPU")
        join()
        with first_rank.joined():
            yield
        barrier()
    atexit.register(destroy_group)
