"""Real launches from the shipped configs."""

import json
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from tests.support import BIN, ROOT, environment, words

SECONDS = 280


class Ended(NamedTuple):
    status: int
    output: str


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def started(config, data, run, settings, *, options=(), probe=None, env=None, prefix=()):
    """Start `config`, such as "zero3" or "zero3 --num_processes 3". Yields a function that waits for its end."""
    name, *flags = config.split()
    script = "train/incremental.py" if probe is None else "tests/runtime/probe.py"
    launch = [BIN / "accelerate", "launch", "--config_file", f"launch/{name}.yaml", *flags, *options, script]
    arguments = [*prefix, *launch, "--data", data, "--run", run, *words(settings)]
    env = environment({"GLOO_SOCKET_IFNAME": "lo", "PROBE": json.dumps(probe, default=str)} | (env or {}))
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, arguments)), cwd=ROOT, env=env, stdout=log, stderr=subprocess.STDOUT)

        def wait():
            status = process.wait(SECONDS)
            log.seek(0)
            return Ended(int(status), log.read())

        try:
            yield wait
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    member.kill()


def launch(*arguments, status=0, **options):
    with started(*arguments, **options) as wait:
        ended = wait()
    assert ended.status == status, ended.output
    return ended.output


def two_nodes(config, folder, data, settings, *, ranks=2, address="127.0.0.1", first=None, second=None, **shared):
    """Two launchers, each with a cache and a run folder of its own. `first` and `second` change one's arguments."""
    port = free_port()

    def node(number, changes):
        options = "--num_machines", 2, "--num_processes", ranks, "--machine_rank", number
        options += "--main_process_ip", address, "--main_process_port", port
        arguments = {"data": data, "run": folder / f"run-{number}", "settings": settings} | shared | (changes or {})
        env = {"NCENET_CACHE": folder / f"cache-{number}"} | arguments.pop("env", {})
        return started(config, options=options, env=env, **arguments)

    with node(0, first) as wait_first, node(1, second) as wait_second:
        return wait_first(), wait_second()


def logged(folder, kind):
    """What the probe noted, by rank."""
    return [path.read_text().splitlines() for path in sorted(folder.glob(f"{kind}-*"))]
