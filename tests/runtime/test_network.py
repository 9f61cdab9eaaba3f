"""Two nodes in network namespaces of their own, joined by one cable. Needs root and iproute2."""

import json
import os
import shutil
import subprocess
import threading
import time

import pytest

import ncenet
from tests.runtime.jobs import two_nodes
from tests.support import assert_same_weights

pytestmark = pytest.mark.slow
FIRST = "10.77.0.1"


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


@pytest.fixture
def names():
    names = [f"ncenet-{os.getpid()}-{number}" for number in (0, 1)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]], check=False).returncode:
        pytest.skip("cannot make network namespaces")
    try:
        ip(f"netns add {names[1]}")
        ip(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
        for number, name in enumerate(names, 1):
            for change in (f"addr add 10.77.0.{number}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {name} {change}")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def on(names, *arguments, **options):
    first, second = ({"prefix": ("ip", "netns", "exec", name)} for name in names)
    env = {"GLOO_SOCKET_IFNAME": "cable", "NCENET_TIMEOUT": 10}
    return two_nodes("multi_node", *arguments, address=FIRST, first=first, second=second, env=env, **options)


def test_the_digits(names, tiny, tmp_path):
    data, settings = tmp_path / "digits", tiny | {"batch_size": 64}
    ncenet.prepare("digits", data, "digits")
    ncenet.train(data, tmp_path / "one", overrides=settings)
    for ended in on(names, tmp_path, data, settings, ranks=4):
        assert ended.status == 0, ended.output
    assert json.loads((tmp_path / "run-0/results.json").read_text())["sessions"][-1]["classes"] == 10
    assert_same_weights(tmp_path / "run-0", tmp_path / "one", 1e-5)


def test_a_cut_cable_stops_both(names, data, tiny, tmp_path):
    def cut():
        while not (tmp_path / "run-0/sessions/0/checkpoint.safetensors").exists():
            time.sleep(0.05)
        ip(f"-n {names[1]} link set cable down")

    threading.Thread(target=cut, daemon=True).start()
    first, second = on(names, tmp_path, data, tiny | {"base.epochs": 10**4, "checkpoint_seconds": 0})
    assert (first.status, "died or stopped answering" in first.output) == (1, True), first.output
    assert (second.status, "Lost contact with the first machine" in second.output) == (1, True), second.output
