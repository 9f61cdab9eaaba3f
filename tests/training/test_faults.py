"""Whatever goes wrong, there is one clear message and the same command finishes the run."""

import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ncenet
from ncenet import NcenetError
from ncenet.files import exclusive
from ncenet.runs import checkpoints
from ncenet.runs.checkpoints import load_checkpoint
from ncenet.runs.store import RunStore
from ncenet.runtime.precision import choose_precision
from ncenet.training import loop
from ncenet.training.trainer import Trainer
from tests.support import BIN, assert_same_weights, command, protocol_file, saved_weights, snapshot, words


def assert_one_message(process, text):
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    assert process.stderr.count("Error: ") == 1
    assert text in process.stderr.splitlines()[-1]


def test_a_killed_run_ends_with_the_same_weights(data, tiny, tmp_path):
    settings = tiny | {"base.epochs": 12, "incremental.epochs": 20, "checkpoint_seconds": 0}
    run = tmp_path / "run"
    for session in (0, 2):
        checkpoint = run / f"sessions/{session}/checkpoint.safetensors"
        with subprocess.Popen([BIN / "ncenet", "train", "--data", data, "--run", run, *words(settings)]) as process:
            while not checkpoint.exists() and process.poll() is None:
                time.sleep(0.005)
            time.sleep(0.03)
            process.kill()
        assert checkpoint.exists()
    assert ncenet.train(data, run, overrides=settings) == ncenet.train(data, tmp_path / "calm", overrides=settings)
    assert_same_weights(run, tmp_path / "calm")
    losses = EventAccumulator(str(run / "tensorboard/session-2")).Reload().Scalars("loss/total")
    assert [event.step for event in losses] == list(range(1, 41))


@pytest.mark.parametrize(("stop", "again"), [("step", 12), ("trunk", 12), ("validation", 10)])
def test_sigterm_saves_and_no_step_is_repeated(data, tiny, tmp_path, monkeypatch, stop, again):
    """One process stops inside a step's trunk pass or inside validation, without waiting for their end."""
    settings, taken, step, validate = tiny | {"cache.views": 0}, [], Trainer.step, loop._validate
    calm = ncenet.train(data, tmp_path / "calm", overrides=settings, last_session=0)

    def stepping(trainer, number):
        if (stop, number) == ("trunk", 12):
            signal.raise_signal(signal.SIGTERM)
        losses = step(trainer, number)
        if (stop, number) == ("step", 11):
            signal.raise_signal(signal.SIGTERM)
        taken.append(number)
        return losses

    def validating(*arguments):
        if stop == "validation" and len(taken) == 10:
            signal.raise_signal(signal.SIGTERM)
        return validate(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(Trainer, "step", stepping)
        patch.setattr(loop, "_validate", validating)
        ncenet.train(data, tmp_path / "run", overrides=settings, last_session=0)
    assert (ended.value.code, signal.getsignal(signal.SIGTERM)) == (143, signal.SIG_DFL)
    assert load_checkpoint(RunStore(tmp_path / "run"), 0).step == len(taken) == again
    assert ncenet.train(data, tmp_path / "run", overrides=settings, last_session=0) == calm
    assert_same_weights(tmp_path / "run", tmp_path / "calm")
    scores = EventAccumulator(str(tmp_path / "run/tensorboard/session-0")).Reload().Scalars("validation/accuracy")
    assert [event.step for event in scores] == [5, 10, 15]


def test_resuming_repeats_no_saved_step(reference, data, tiny, tmp_path, monkeypatch):
    taken, step = [], Trainer.step
    monkeypatch.setattr(loop, "STRIDE_SECONDS", 1000)

    def interrupted_once(trainer, number):
        taken.append(number)
        if len(taken) == 13:
            raise KeyboardInterrupt
        return step(trainer, number)

    monkeypatch.setattr(Trainer, "step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        ncenet.train(data, tmp_path / "run", overrides=tiny | {"checkpoint_seconds": 0})
    ncenet.train(data, tmp_path / "run", overrides=tiny)
    assert taken == [*range(13), *range(10, 15), *range(6), *range(6)]
    assert_same_weights(tmp_path / "run", reference)


def test_a_run_is_not_overwritten_or_continued_with_other_settings(source, data, tiny, tmp_path):
    run = tmp_path / "run"
    ncenet.train(data, run, overrides=tiny, last_session=0)
    before = snapshot(run)
    ncenet.prepare(source, tmp_path / "other", protocol_file(tmp_path), seed=1)
    weights = load_file(tiny["backbone.weights"])
    save_file(weights | {"blocks.0.norm1.bias": weights["blocks.0.norm1.bias"] + 1}, tmp_path / "other.safetensors")
    for folder, changes, message in [
        (data, {"incremental.lr": 0.5}, "incremental.lr=0.005, not 0.5"),
        (tmp_path / "other", {}, "other data"),
        (data, {"backbone.weights": tmp_path / "other.safetensors"}, "other pretrained weights"),
    ]:
        for last_session in (0, 2):
            with pytest.raises(NcenetError, match=message):
                ncenet.train(folder, run, overrides=tiny | changes, last_session=last_session)
    with exclusive(run), pytest.raises(NcenetError, match="Another job"):
        ncenet.train(data, run, overrides=tiny)
    with pytest.raises(NcenetError, match="not a run folder"):
        ncenet.train(data, tmp_path / "other", overrides=tiny)
    ncenet.train(data, run, overrides=tiny | {"precision": "auto"}, last_session=0)
    assert snapshot(run) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:4096]), "is truncated"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"IDAT", b"IDAX", 1)), "is damaged"),
    ],
)
def test_a_bad_shard(reference, source, data, tiny, tmp_path, damage, message):
    copy = shutil.copytree(data, tmp_path / "data")
    damage(copy / "session-2" / "000000.tar")
    with pytest.raises(NcenetError, match=rf"session-2/000000\.tar {message}"):
        ncenet.train(copy, tmp_path / "run", overrides=tiny)
    ncenet.prepare(source, copy, protocol_file(tmp_path))
    ncenet.train(copy, tmp_path / "run", overrides=tiny)
    assert_same_weights(tmp_path / "run", reference)


def test_a_loss_that_is_not_finite(reference, data, tiny, tmp_path):
    with pytest.raises(NcenetError, match=r"not finite.*lower"):
        ncenet.train(data, tmp_path / "run", overrides=tiny | {"incremental.lr": 1e30, "checkpoint_seconds": 0})
    good = {name: weight for name, weight in saved_weights(reference).items() if name.startswith("0/")}
    torch.testing.assert_close(saved_weights(tmp_path / "run"), good, rtol=0, atol=0)
    for path in (tmp_path / "run").rglob("*.safetensors"):
        assert all(tensor.isfinite().all() for tensor in load_file(path).values())


def test_a_full_disk(reference, data, tiny, tmp_path):
    run = tmp_path / "run"
    ncenet.train(data, run, overrides=tiny, last_session=0)
    before = snapshot(run / "sessions")
    failed = command("ncenet", "train", "--data", data, "--run", run, *words(tiny), file_limit=90_000)
    assert_one_message(failed, "Cannot write")
    assert "token cache" in failed.stderr
    assert snapshot(run / "sessions") == before
    ncenet.train(data, run, overrides=tiny)
    assert_same_weights(run, reference)


def test_a_model_that_cannot_be_downloaded(data, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    failed = command("ncenet", "train", "--data", data, "--run", tmp_path / "run", "--recipe", "demo", env=offline)
    assert_one_message(failed, "backbone.weights=FILE")
    assert not (tmp_path / "run").exists()


def test_damaged_or_newer_run_folders(reference, tmp_path):
    run = shutil.copytree(reference, tmp_path / "run")
    model = run / "sessions/1/model.safetensors"
    model.write_bytes(model.read_bytes()[:-9])
    with pytest.raises(NcenetError, match=r"1/model\.safetensors is missing or damaged"):
        ncenet.evaluate(run)
    (run / "run.json").write_text('{"format": 4}')
    with pytest.raises(NcenetError, match="needs a newer ncenet"):
        ncenet.evaluate(run)


def test_precision_follows_the_hardware(monkeypatch):
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    for native in (False, True):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda native=native: {"avx512_bf16": native})
        monkeypatch.setattr(
            torch.cuda, "is_bf16_supported", lambda including_emulation, n=native: n or including_emulation
        )
        expected = ("bf16", "bf16") if native else ("fp32", "fp16")
        assert (choose_precision("auto", cpu), choose_precision("auto", gpu)) == expected
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    assert (choose_precision("auto", gpu), choose_precision("fp32", gpu)) == ("fp16", "fp32")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: including_emulation)
    with pytest.raises(NcenetError, match="does not run on this GPU"):
        choose_precision("bf16", gpu)


def test_a_run_from_another_machine_can_be_scored(reference, tiny, tmp_path):
    run = shutil.copytree(reference, tmp_path / "run")
    record = (run / "run.json").read_text()
    (run / "run.json").write_text(record.replace('"fp32"', '"fp16"').replace("vit.safetensors", "moved.safetensors"))
    with pytest.raises(NcenetError, match="--weights"):
        ncenet.evaluate(run)
    assert ncenet.evaluate(run, weights=tiny["backbone.weights"]) == ncenet.evaluate(reference)


def test_running_out_of_memory(data, tiny, tmp_path):
    with pytest.raises(NcenetError, match="Out of memory"):
        ncenet.train(data, tmp_path / "run", overrides=tiny | {"head.hidden": 10**14})


def test_a_loaded_file_is_not_left_mapped(reference):
    """Windows could not replace it."""
    path = reference / "sessions/0/model.safetensors"
    tensors = checkpoints.load_weights(RunStore(reference), 0)
    assert tensors
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_base_is_checked_on_a_finished_run(reference, data, tiny, tmp_path):
    run, other = (shutil.copytree(reference, tmp_path / name) for name in ("run", "other"))
    assert len(ncenet.train(data, run, overrides=tiny, base=other)["sessions"]) == 3
    shutil.copy(other / "sessions/1/model.safetensors", other / "sessions/0/model.safetensors")
    with pytest.raises(NcenetError, match="already has a base session"):
        ncenet.train(data, run, overrides=tiny, base=other)
    with pytest.raises(NcenetError, match="not a run folder"):
        ncenet.train(data, run, overrides=tiny, base=tmp_path / "absent")


def test_a_disk_that_fills_while_tensorboard_writes(data, tiny, tmp_path):
    settings = tiny | {"base.epochs": 100, "cache.views": 0}
    failed = command("ncenet", "train", "--data", data, "--run", tmp_path / "run", *words(settings), file_limit=4000)
    assert_one_message(failed, f"Cannot write {tmp_path}/run/tensorboard/session-0")
