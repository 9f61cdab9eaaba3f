"""`make test-gpu`. Each test skips without the GPUs that it needs."""

import json
import re
import signal

import pytest

from tests import GPUS
from tests.runtime.jobs import launch
from tests.support import assert_same_weights, command, words

WITH_GPUS = {"CUDA_VISIBLE_DEVICES": GPUS}


@pytest.fixture(scope="module")
def gpus():
    count = int(command("python", "-c", "import torch; print(torch.cuda.device_count())", env=WITH_GPUS).stdout)
    if not count:
        pytest.skip("needs a GPU")
    return count


@pytest.fixture(scope="module")
def several_gpus(gpus):
    if gpus < 2:
        pytest.skip("needs two GPUs")
    return gpus


@pytest.fixture(scope="module")
def fresh(tiny):
    """Without the cache, whose float16 would magnify the last bit of a GPU's sums."""
    return tiny | {"cache.views": 0}


@pytest.fixture(scope="module")
def one_gpu(gpus, data, fresh, tmp_path_factory):
    run = tmp_path_factory.mktemp("gpu") / "run"
    launch("one_gpu", data, run, fresh, env=WITH_GPUS)
    return run


@pytest.mark.parametrize(
    ("config", "precision", "views"),
    [
        ("one_gpu", "fp32", 2),
        ("one_gpu", "auto", 2),
        ("rtx_2080_ti", "auto", 0),
        ("multi_gpu", "fp16", 2),
        ("zero2 --offload_optimizer_device cpu", "fp16", 2),
        ("zero3", "auto", 0),
    ],
)
def test_a_whole_run(gpus, data, tiny, tmp_path, config, precision, views):
    run = tmp_path / "run"
    launch(config, data, run, tiny | {"precision": precision, "cache.views": views}, env=WITH_GPUS)
    assert "threads" not in json.loads((run / "run.json").read_text())["hardware"]
    assert json.loads((run / "results.json").read_text())["sessions"][2]["kmeans"]["all"] > 60


@pytest.mark.parametrize("config", ["multi_gpu", "zero1", "zero2", "zero3", "zero3 --offload_optimizer_device cpu"])
def test_all_gpus_in_chunks_give_the_weights_of_one(several_gpus, one_gpu, data, fresh, tmp_path, config):
    launch(config, data, tmp_path / "run", fresh | {"chunk_size": 1}, env=WITH_GPUS)
    assert json.loads((tmp_path / "run/run.json").read_text())["hardware"].startswith(f"{several_gpus} x ")
    assert_same_weights(tmp_path / "run", one_gpu, 1e-5)


@pytest.mark.parametrize("config", ["one_gpu", "zero1", "zero2", "zero3", "zero3 --offload_optimizer_device cpu"])
def test_one_gpu_in_chunks_gives_the_same_weights(one_gpu, data, fresh, tmp_path, config):
    launch(f"{config} --num_processes 1", data, tmp_path / "run", fresh | {"chunk_size": 1}, env=WITH_GPUS)
    assert_same_weights(tmp_path / "run", one_gpu, 1e-5)


def test_sigterm_under_zero_resumes_on_one_gpu(one_gpu, data, fresh, tmp_path):
    probe = {"signal": {"number": signal.SIGTERM, "count": 3}}
    assert "saved step" in launch("zero2", data, tmp_path / "run", fresh, probe=probe, env=WITH_GPUS, status=1)
    launch("one_gpu", data, tmp_path / "run", fresh, env=WITH_GPUS)
    assert_same_weights(tmp_path / "run", one_gpu, 1e-5)


def test_a_dead_rank_does_not_leave_nccl_waiting(several_gpus, data, tiny, tmp_path):
    probe = {"signal": {"number": signal.SIGKILL, "count": 3, "rank": 1}}
    assert "died or stopped" in launch("multi_gpu", data, tmp_path / "run", tiny, probe=probe, env=WITH_GPUS, status=1)


def test_the_paper_recipe_as_on_a_2080_ti(gpus):
    """In float16, without flash or cuDNN attention, and with an allocator that is refused more than 11 GB."""
    script = """
import torch
torch.backends.cuda.enable_flash_sdp(False)
torch.backends.cuda.enable_cudnn_sdp(False)
torch.cuda.set_per_process_memory_fraction(min(1.0, 11e9 / torch.cuda.get_device_properties(0).total_memory))
from ncenet.cli import main
main("benchmark", "--memory")
"""
    process = command("python", "-c", script, *words({"precision": "fp16"}), env=WITH_GPUS)
    assert process.returncode == 0, process.stderr
    assert 0.3 < float(re.search(r"training +([\d.]+)", process.stdout)[1]) < 6


@pytest.mark.parametrize("settings", [{"cache.views": 0}, {"cache.views": 2}, {"precision": "fp16", "compile": True}])
def test_cuda_reports_no_wait_in_a_step(gpus, data, tiny, tmp_path, settings):
    script = """
import torch
from ncenet.cli import main
from ncenet.training.trainer import Trainer, survey
step = Trainer.step
def strict(trainer, number):
    torch.cuda.set_sync_debug_mode("error" if number else "default")
    losses = step(trainer, number)
    torch.cuda.set_sync_debug_mode("default")
    return losses
Trainer.step = strict
main("train")
"""
    arguments = "--data", data, "--run", tmp_path / "run", *words(tiny | settings)
    process = command("python", "-c", script, *arguments, env=WITH_GPUS)
    assert process.returncode == 0, process.stderr


def test_the_benchmark(gpus, tiny):
    arguments = "--only", "step,trunk,session", "--seconds", 0, "--scale", 0.01, *words(tiny | {"precision": "auto"})
    process = command("ncenet", "benchmark", *arguments, env=WITH_GPUS)
    assert process.returncode == 0, process.stderr
    assert "x tuned" in process.stdout


def test_a_loaded_model_gives_the_cpus_answers(gpus, stages, week):
    script = """
import sys, ncenet
gpu, cpu = (ncenet.load(sys.argv[1], device=device).embed(sys.argv[2]) for device in (None, "cpu"))
print((gpu * cpu).sum(1).min())
"""
    process = command("python", "-c", script, stages / "grown", week, env=WITH_GPUS)
    assert float(process.stdout) > 0.999, process.stderr
