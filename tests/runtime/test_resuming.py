"""Stopped or killed, a job goes on where it was, on whatever it is given next."""

import os
import random
import re
import shutil
import signal
from dataclasses import replace

import pytest
import torch

import ncenet
from ncenet.runs.checkpoints import load_checkpoint, save_checkpoint
from ncenet.runs.store import RunStore
from tests.runtime.jobs import launch
from tests.support import assert_same_weights, snapshot

THREE = "multi_gpu --num_processes 3"


def sigterm(count, target, rank=0):
    return {"signal": {"number": signal.SIGTERM, "count": count, "target": target, "rank": rank}}


def saved_at(output):
    return tuple(map(int, re.search(r"saved step (\d+) of session (\d)", output).groups()))


def test_sigterm_then_other_ranks_and_back_ends(reference, data, tiny, tmp_path):
    """With a minute between timed checkpoints, only SIGTERM writes one. In the second, just one rank gets it."""
    run = tmp_path / "run"
    step, session = saved_at(launch("two_cpus", data, run, tiny, probe=sigterm(2, "launcher"), status=143))
    assert (session, step >= 2) == (0, True)
    probe = sigterm(15 - step + 1, "rank", rank=2)
    output = launch("zero3 --num_processes 3", data, run, tiny | {"chunk_size": 2}, probe=probe, status=1)
    assert f"Resuming session 0 at step {step} of 15" in output
    assert saved_at(output) == (1, 1)
    ncenet.train(data, run, overrides=tiny)
    assert_same_weights(run, reference, 1e-5)


@pytest.mark.slow
def test_three_ranks_resume_to_identical_weights(references, data, tiny, tmp_path):
    """Sums over three ranks depend on their order, which those over two do not."""
    settings = tiny | {"cache.views": 0, "chunk_size": 2, "checkpoint_seconds": 0}
    launch(THREE, data, tmp_path / "calm", settings)
    assert_same_weights(tmp_path / "calm", references[0], 1e-5)
    kill = {"signal": {"number": signal.SIGKILL, "count": 8, "target": "launcher"}}
    launch(THREE, data, tmp_path / "run", settings, probe=kill, status=-signal.SIGKILL)
    assert "Resuming session" in launch(THREE, data, tmp_path / "run", settings)
    assert_same_weights(tmp_path / "run", tmp_path / "calm")


@pytest.mark.slow
@pytest.mark.parametrize("config", ["cpu", "zero3 --num_processes 1"])
def test_sigterm_to_the_launcher_of_one_process(data, tiny, tmp_path, config):
    settings = tiny | {"cache.views": 0, "base.epochs": 20}
    assert saved_at(launch(config, data, tmp_path / "run", settings, probe=sigterm(3, "launcher"), status=143))[1] == 0
    for run in ("run", "calm"):
        ncenet.train(data, tmp_path / run, overrides=settings)
    assert_same_weights(tmp_path / "run", tmp_path / "calm", 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", ["two_cpus", "zero1", "zero2", "zero2 --offload_optimizer_device cpu", "zero3"], ids=str
)
def test_an_overflow_skips_the_step_on_every_rank(data, tiny, tmp_path, config):
    run, settings, config = tmp_path / "run", tiny | {"precision": "fp16"}, f"{config} --num_processes 2"
    launch(config, data, run, settings, probe=sigterm(1, "rank"), status=1)
    before = load_checkpoint(RunStore(run), 0)
    assert before.scaling == {"scale": 1024, "_growth_tracker": 1}
    save_checkpoint(RunStore(run), 0, replace(before, scaling={"scale": 2.0**40, "_growth_tracker": 1}))
    launch(config, data, run, settings, probe=sigterm(1, "rank"), status=1)
    after = load_checkpoint(RunStore(run), 0)
    assert (after.step, after.scaling) == (2, {"scale": 2.0**39, "_growth_tracker": 0})
    torch.testing.assert_close(after.tensors, before.tensors, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("configs", "tolerance"),
    [
        ([THREE], 0),
        (["zero3 --num_processes 3"], 0),
        (["cpu", "two_cpus", THREE, *(f"zero{stage} --num_processes 2" for stage in (1, 2, 3))], 1e-5),
    ],
    ids=["ddp", "zero3", "mixed"],
)
def test_twenty_kills(data, tiny, tmp_path, cache_folder, configs, tolerance):
    settings = tiny | {"base.epochs": 5, "incremental.epochs": 12, "checkpoint_seconds": 0}
    launch(configs[0], data, tmp_path / "calm", settings, env={"NCENET_CACHE": tmp_path / "calm-cache"})
    draw, run, sessions = random.Random(int(os.environ.get("KILL_SEED", 0))), tmp_path / "run", set()
    for phase in draw.sample(["fill"] * 6 + ["step"] * 7 + ["save"] * 7, 20):
        if phase == "fill":  # As on a new node. What a kill in the fill leaves is then used by the attempts after it.
            shutil.rmtree(cache_folder, ignore_errors=True)
        count, delay = {"fill": (1, 0.002), "step": (draw.randint(1, 9), 0.03), "save": (draw.randint(1, 3), 0.004)}[
            phase
        ]
        order = {"number": signal.SIGKILL, "target": "job", "phase": phase, "count": count}
        probe = {"signal": order | {"delay": draw.uniform(0, delay)}}
        launch(draw.choice(configs), data, run, settings, probe=probe, status=-signal.SIGKILL)
        sessions.add(len(list(run.glob("sessions/*/model.safetensors"))))
    launch(draw.choice(configs), data, run, settings)
    assert len(sessions) > 1
    assert_same_weights(run, tmp_path / "calm", tolerance)
    assert snapshot(run / "sessions").keys() == snapshot(tmp_path / "calm/sessions").keys()
