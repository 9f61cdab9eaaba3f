"""The scripts in train/, through the real launcher."""

import socket

import psutil

import ncenet
from tests.support import assert_same_weights, command, saved_weights, words


def test_base_then_incremental(reference, data, tiny, tmp_path):
    arguments = "--data", data, "--run", tmp_path / "run", *words(tiny)
    base = command("accelerate", "launch", "--config_file", "launch/one_gpu.yaml", "train/base.py", *arguments)
    assert base.returncode == 0, base.stderr
    assert {name[0] for name in saved_weights(tmp_path / "run")} == {"0"}
    rest = command("accelerate", "launch", "train/incremental.py", *arguments)
    assert rest.returncode == 0, rest.stderr
    assert "Session 0" not in rest.stderr
    assert_same_weights(tmp_path / "run", reference, 1e-5)


def test_the_launchers_single_thread_is_undone_unless_chosen(tmp_path, monkeypatch):
    script = tmp_path / "threads.py"
    script.write_text("import os, ncenet.launcher as l; l.restore_threads(); print(os.environ['OMP_NUM_THREADS'])")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = min(psutil.cpu_count(logical=False), len(psutil.Process().cpu_affinity()))
    assert command("accelerate", "launch", script).stdout.split() == [str(cores)]
    assert command("accelerate", "launch", script, env={"OMP_NUM_THREADS": "1"}).stdout.split() == ["1"]


def test_three_ranks_with_uneven_shares_give_the_weights_of_one(reference, data, tiny, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    ranks = "--multi_gpu", "--num_processes", 3, "--main_process_ip", "127.0.0.1", "--main_process_port", port
    arguments = "--data", data, "--run", tmp_path / "run", *words(tiny)
    on_cpu = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo"}
    process = command("accelerate", "launch", *ranks, "train/incremental.py", *arguments, env=on_cpu)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("k-means accuracy") == 1
    assert_same_weights(tmp_path / "run", reference, 1e-5)
    assert ncenet.train(data, tmp_path / "run", overrides=tiny) == ncenet.train(data, reference, overrides=tiny)
