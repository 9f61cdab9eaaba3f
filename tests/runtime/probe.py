"""`train/incremental.py` with instruments attached, chosen by the JSON in $PROBE.

log      A folder in which each rank lists the views that it put through the trunk, the tensors that it gathered, and
         the threads that it still had at exit.
drop     Let the gather drop the gradients that other ranks owe to this one's rows.
signal   Send signal `number` from `rank` to `target` (rank, launcher or job), `delay` seconds into call `count` of
         `phase` (fill, step or save).
"""

import atexit
import itertools
import json
import os
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from ncenet.cli import main
from ncenet.runtime import launcher

PROBE = json.loads(os.environ["PROBE"])
RANK = int(os.environ.get("RANK", 0))


def before(owner, name, hook):
    original = getattr(owner, name)

    def hooked(*arguments, **options):
        hook(*arguments)
        return original(*arguments, **options)

    setattr(owner, name, hooked)


def log(kind, lines):
    with Path(PROBE["log"], f"{kind}-{RANK}").open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


def send(number, target="rank", **_):
    me = psutil.Process()
    job = [me.parent(), *(other for other in me.parent().children() if other != me), me]
    for process in {"rank": [me], "launcher": job[:1], "job": job}[target]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def attach():
    from ncenet.features.token_cache import TokenStore
    from ncenet.features.token_loader import TokenLoader, cache_keys
    from ncenet.runs import checkpoints
    from ncenet.runtime import collectives
    from ncenet.training.trainer import Trainer

    if "log" in PROBE:
        atexit.register(lambda: log("threads", [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]))
        before(TokenLoader, "_compute", lambda _, images, views, *__: log("trunk", cache_keys(images, views)))
        before(collectives.Rows, "gather", lambda _, rows: log("gathered", [rows.shape[2:].numel() * (rows.ndim > 2)]))
    if PROBE.get("drop"):
        collectives._Gather.backward = staticmethod(lambda ctx, gradient: (gradient[ctx.own], None))
    if (order := PROBE.get("signal")) and order.get("rank", 0) == RANK:
        calls = itertools.count(1)

        def count(*_):
            if next(calls) != order["count"]:
                return
            if order.get("delay"):
                threading.Timer(order["delay"], send, kwargs=order).start()
            else:
                send(**order)

        phases = {"fill": (TokenStore, "write"), "step": (Trainer, "step"), "save": (checkpoints, "publish")}
        before(*phases[order.get("phase", "step")], count)


if __name__ == "__main__":
    launcher.restore_threads()
    attach()
    main("train")
