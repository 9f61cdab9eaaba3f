"""When one rank fails, all stop with the cause, also on another node, where no launcher can end them."""

import re
import shutil
import signal
import time

import psutil
import pytest

import ncenet
from tests.runtime.jobs import launch, started, two_nodes
from tests.support import assert_same_weights


def assert_all_say(nodes, text):
    for ended in nodes:
        assert ended.status == 1, ended.output
        assert any(line.startswith("Error: ") and text in line for line in ended.output.splitlines()), ended.output


@pytest.mark.slow
def test_a_bad_shard_on_one_node(reference, data, tiny, tmp_path):
    shard = shutil.copytree(data, tmp_path / "data") / "session-1/000000.tar"
    shard.write_bytes(shard.read_bytes().replace(b"IDAT", b"IDAX"))
    nodes = two_nodes("multi_node", tmp_path, data, tiny, second={"data": tmp_path / "data"})
    assert_all_say(nodes, f"The shard {shard} is damaged")
    assert "Rank 1 on " in nodes[0].output
    ncenet.train(data, tmp_path / "run-0", overrides=tiny)
    assert_same_weights(tmp_path / "run-0", reference, 1e-5)


@pytest.mark.slow
def test_a_rank_that_dies_beside_others(data, tiny, tmp_path):
    kill = {"signal": {"number": signal.SIGKILL, "count": 3, "rank": 1}}
    output = launch("two_cpus", data, tmp_path / "run", tiny, probe=kill, status=1)
    assert re.search("^Error: Rank 1 on .* died", output, re.MULTILINE), output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "victim", "cause"),
    [
        ("multi_node", 1, "died or stopped answering"),
        ("multi_node", 0, "Lost contact with the first machine"),
        ("zero3", 1, "died or stopped answering"),
    ],
)
def test_a_node_that_dies(data, tiny, tmp_path, config, victim, cause):
    kill = {"signal": {"number": signal.SIGKILL, "count": 3, "rank": victim, "target": "job"}}
    assert_all_say([two_nodes(config, tmp_path, data, tiny, probe=kill)[1 - victim]], cause)


@pytest.mark.slow
def test_a_rank_that_freezes(data, tiny, tmp_path):
    """Its connections stay open, so the other's collective would wait for an hour."""
    freeze = {"signal": {"number": signal.SIGSTOP, "count": 3, "rank": 1}}
    output = launch("two_cpus", data, tmp_path / "run", tiny, probe=freeze, env={"NCENET_TIMEOUT": 5}, status=1)
    assert "died or stopped answering" in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"seed": 1}, "Rank 1 differs from rank 0: it has seed=1, not 0"), ({"sede": 1}, "Unknown key 'sede'")],
)
def test_a_node_with_other_settings(data, tiny, tmp_path, changes, cause):
    assert_all_say(two_nodes("multi_node", tmp_path, data, tiny, second={"settings": tiny | changes}), cause)
    assert not (tmp_path / "run-0").exists()


@pytest.mark.slow
def test_two_jobs_cannot_write_one_run_folder(reference, data, tiny, tmp_path):
    run, freeze = tmp_path / "run", {"signal": {"number": signal.SIGSTOP, "count": 3, "target": "job"}}
    with started("two_cpus", data, run, tiny, probe=freeze) as wait:

        def frozen():
            return [child for child in psutil.Process().children(True) if child.status() == psutil.STATUS_STOPPED]

        for _ in range(1000):
            if len(frozen()) == 3:
                break
            time.sleep(0.1)
        assert "Another job is writing" in launch("two_cpus", data, run, tiny, status=1)
        for process in frozen():
            process.resume()
        assert wait().status == 0
    assert_same_weights(run, reference, 1e-5)
