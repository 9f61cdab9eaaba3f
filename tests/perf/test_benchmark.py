import re

import pytest
import torch

from ncenet.errors import NcenetError
from ncenet.perf.baselines import Baseline
from ncenet.perf.images import random_images
from ncenet.perf.plan import OTHERS, TRAINING, Plan, choose_parts
from ncenet.perf.timing import seconds_each
from ncenet.runtime.precision import start_runtime
from tests.runtime.jobs import free_port
from tests.support import command, words

SMALL = ("--seconds", 0, "--scale", 0.005)


def titles(output):
    return [title.lower().replace("-", "") for title in re.findall(r"^\n([\w-]+)(?::|$)", output, re.MULTILINE)]


def test_the_training_parts(tiny, cache_folder):
    plan = Plan(None, tiny | {"precision": "bf16"}, 0, 0.005, True)
    with torch.compiler.set_stance("force_eager"):
        step, trunk, session = plan.run(choose_parts("Session, step,trunk"))
    assert list(step.rows) == ["literal, fp32", "tuned, bf16", "ncenet, fp32", "ncenet, bf16"]
    literal, ours = step.rows["literal, fp32"], step.rows["ncenet, bf16"]
    assert ours["x literal"] == pytest.approx(literal["Seconds"] / ours["Seconds"])
    steps = 3 * (18 // 8)
    for row in session.rows.values():
        assert row["x literal"] == pytest.approx(steps * literal["Seconds"] / row["Seconds"])
    tokens, width, hidden, patch = 5, 64, 192, 3 * 16 * 16
    block = tokens * (4 * width**2 + 2 * width * hidden) + 2 * tokens**2 * width
    counted = 1e9 * trunk.rows["fp32"]["GFLOP/s"] / trunk.rows["fp32"]["Views/s"]
    assert counted == pytest.approx(2 * (5 * block + 4 * patch * width))
    assert not cache_folder.exists()


def test_a_baseline_trains_only_what_the_paper_trains(tiny):
    baseline = Baseline(Plan(None, tiny, 0, 1, True).config("paper"), start_runtime("fp32"), tuned=False)
    with random_images(8) as images:
        baseline.stepper(images)()
    pairs = zip(baseline._student.named_parameters(), baseline._teacher.parameters(), strict=True)
    moved = {re.match(r"vit\.blocks\.\d+|\w+", name)[0] for (name, now), before in pairs if not now.equal(before)}
    assert moved == {"vit.blocks.5", "mlp", "last"}


def test_the_clock_gives_the_mean_of_the_calls(monkeypatch):
    calls = []
    monkeypatch.setattr("time.perf_counter", lambda: 0.25 * len(calls))
    assert seconds_each(lambda: calls.append(0), 10) == 0.25
    assert len(calls) == 40


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda: choose_parts("stepp"), "not a part of the benchmark. Choose from step"),
        (lambda: Plan(None, {}, 1, 1000, True), "scale must be"),
        (lambda: Plan(None, {}, float("nan"), 1, True), "seconds must be"),
        (lambda: Plan(None, {"batch": 1}, 1, 1, True), "Did you mean batch_size"),
        (lambda: list(Plan("happy", {}, 1, 1, True).run(["step"])), "for method=ncenet, not happy"),
    ],
)
def test_bad_requests(request_, message):
    with pytest.raises(NcenetError, match=message):
        request_()


@pytest.mark.slow
def test_the_command_runs_every_part(tiny, cache_folder):
    process = command("ncenet", "benchmark", *SMALL, *words(tiny))
    assert process.returncode == 0, process.stderr
    assert titles(process.stdout) == list(TRAINING | OTHERS)
    assert "could not run" not in process.stdout
    assert re.search(r"ncenet discover +[\d.]+ +5 ", process.stdout)
    trained = 4 * 768 * 768 / 1e9  # The head's middle layer, which has a gradient, momentum and a teacher's copy too.
    assert 4 * trained < float(re.search(r"training +([\d.]+)", process.stdout)[1]) < 20 * trained
    assert not cache_folder.exists()


@pytest.mark.slow
@pytest.mark.parametrize("config", ["two_cpus", "zero3"])
def test_two_ranks(tiny, config):
    launch = (
        "launch",
        "--config_file",
        f"launch/{config}.yaml",
        "--num_processes",
        2,
        "--main_process_port",
        free_port(),
    )
    arguments = "-m", "ncenet", "benchmark", *SMALL, *words(tiny | {"batch_size": 10})
    process = command("accelerate", *launch, *arguments, env={"GLOO_SOCKET_IFNAME": "lo", "TORCH_COMPILE_DISABLE": 1})
    assert process.returncode == 0, process.stderr
    assert "On 2 x " in process.stdout
    assert titles(process.stdout) == list(TRAINING)
