"""Every method gets the same things from the loop."""

import json
import os
import re
import shutil
import signal

import numpy as np
import pytest
import torch
from safetensors import safe_open
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ncenet
from ncenet import NcenetError
from ncenet.data.manifest import Manifest
from ncenet.evaluation.clustering import match
from ncenet.training.trainer import Trainer
from tests.runtime.jobs import free_port, launch
from tests.support import ROOT, assert_same_weights, command, loose_images, protocol_file, saved_weights, words

NAMES = ["ncenet", "frozen", "gcd", "frost", "autonovel", "happy", "anchored.py"]
HEADS = ["frost", "autonovel", "happy"]
RESNET = {"backbone.image_size": 16, "batch_size": 16, "precision": "fp32", "evaluation.restarts": 1}
RESNET |= {"base.epochs": 1, "incremental.epochs": 2, "base.lr": 0.001, "incremental.lr": 0.001}
ABLATIONS = [{"ncrl.prototypes": "kmeans", "ncrl.prototype_count": 4, "bckd.loss": "kl"}, {"ncrl.threshold": 0.9}]
slow = pytest.mark.slow
SHRINKING = """
from torch import nn
class A(GCD):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.own = nn.Linear(2, 3 - self.session)
"""
SECTION = "from ncenet.config.schema import Section\nclass {0}(Section): {1}\nclass A(GCD): config_sections = [{0}]"
HOOKS = """
import os, signal, torch
from ncenet.methods import Method
class Counting(Method):
    views = 1
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tail.requires_grad_()
        self.epochs, self.before = (torch.nn.Buffer(torch.tensor(0)) for _ in range(2))
    def begin(self, survey):
        assert not (self.session and hasattr(self.previous, "unsaved"))
    def begin_epoch(self, survey):
        self.epochs += 1
        if self.epochs == 2:
            os.kill(os.getpid(), signal.SIGTERM)
    def finish(self, survey):
        self.unsaved = True
        self.before.fill_(self.previous.epochs if self.session else 0)
    def session_losses(self, features, step):
        assert len(features[0]) == 1
        return {"total": features[0].square().mean()}
    def base_losses(self, features, labels, step):
        return self.session_losses(features, step)
"""


def last_entry(run):
    return json.loads((run / "results.json").read_text())["sessions"][-1]


@pytest.mark.parametrize(
    "config",
    [
        "two_cpus",
        pytest.param("zero3 --num_processes 3", marks=slow),
        pytest.param("zero2 --num_processes 2", marks=slow),
    ],
)
def test_several_ranks_give_the_weights_of_one(swept, pairs, grid, tmp_path, config):
    name, *flags = config.split()
    settings = words(grid | {"method": ",".join(map(str, grid["method"])), "chunk_size": 3})
    launcher = "launch", "--config_file", f"launch/{name}.yaml", *flags, "--main_process_port", free_port()
    sweep = "-m", "ncenet", "sweep", "--data", pairs, "--runs", tmp_path, *settings
    process = command("accelerate", *launcher, *sweep, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("| anchored.py") == 1
    for run in swept.values():
        assert " x " in json.loads((tmp_path / run.name / "run.json").read_text())["hardware"]
        assert_same_weights(tmp_path / run.name, run, 2e-5)


@slow
@pytest.mark.parametrize("settings", ABLATIONS, ids=str)
def test_ablations_on_three_ranks(pairs, tiny, tmp_path, settings):
    ncenet.train(pairs, tmp_path / "one", overrides=tiny | settings)
    launch("zero3 --num_processes 3", pairs, tmp_path / "run", tiny | settings)
    assert_same_weights(tmp_path / "run", tmp_path / "one", 1e-5)


@pytest.fixture(scope="module")
def resnet(pairs, tmp_path_factory):
    run = tmp_path_factory.mktemp("resnet") / "run"
    ncenet.train(pairs, run, "frost-cifar10", RESNET)
    return run


def test_the_resnets_first_stage_is_frozen_after_the_base_session(resnet):
    weights = saved_weights(resnet)
    assert weights["0/tail.early.0.weight"].shape == (64, 3, 3, 3)
    assert weights["0/tail.early.1.running_mean"].any()
    for name in (name[2:] for name in weights if name.startswith("0/tail.")):
        assert torch.equal(weights[f"0/{name}"], weights[f"2/{name}"]) == name.startswith("tail.early."), name
    assert [(weights[f"2/inputs.{n}.scale"], weights[f"2/inputs.{n}.centre"].any()) for n in range(3)] == [
        (1, False)
    ] * 3
    assert torch.equal(weights["1/novel.0.weight"], weights["2/novel.0.weight"])


@pytest.mark.parametrize("name", ["frost", "happy", pytest.param("kmeans", marks=slow), "resnet"])
def test_a_resumed_run_has_identical_weights(swept, resnet, pairs, tiny, tmp_path, monkeypatch, name):
    recipe, settings, calm = "default", tiny | {"method": name, "cache.views": 0}, swept.get(name, resnet)
    if name == "resnet":
        recipe, settings = "frost-cifar10", RESNET
    if name == "kmeans":
        settings, calm = tiny | ABLATIONS[0], tmp_path / "calm"
        ncenet.train(pairs, calm, recipe, settings)
    step = Trainer.step

    def stopping(trainer, number):
        losses = step(trainer, number)
        if not number and trainer.method.session != 1:
            os.kill(os.getpid(), signal.SIGTERM)
        return losses

    monkeypatch.setattr(Trainer, "step", stopping)
    for _ in range(2):
        with pytest.raises(SystemExit):
            ncenet.train(pairs, tmp_path / "run", recipe, settings)
    ncenet.train(pairs, tmp_path / "run", recipe, settings)
    assert_same_weights(tmp_path / "run", calm)


@pytest.mark.parametrize("name", NAMES)
def test_scores_curves_and_predictions(swept, pairs, name):
    run, entry = swept[name], last_entry(swept[name])
    assert ("incd" in entry) == (name in ("frost", "autonovel"))
    weights = saved_weights(run)
    assert torch.equal(*(weights[f"{session}/tail.blocks.5.mlp.fc2.weight"] for session in (0, 2))) == (
        name == "frozen"
    )
    tags = EventAccumulator(str(run / "tensorboard/session-2")).Reload().Tags()["scalars"]
    assert ("loss/total" in tags) == (name != "frozen")

    rows, labels = ncenet.predict(run, pairs / "test").rows, Manifest.load(pairs).splits["test"].labels
    assert len(ncenet.categories(run)) == entry["classifier"]["categories"]
    old = 100 * sum(row.category == f"class {label}" for row, label in zip(rows, labels, strict=True) if label < 3) / 12
    if "incd" in entry:
        assert old == pytest.approx(entry["incd"]["old"], abs=0.01)
    answers = np.array([row.category_id for row in rows])
    assert 100 * np.mean(match(answers, np.array(labels), 20) == labels) == pytest.approx(
        entry["classifier"]["all"], abs=0.01
    )
    if name in HEADS:
        assert entry["classifier"]["categories"] == 7
        assert ncenet.evaluate(run)["sessions"][-1] == entry


@pytest.mark.parametrize("name", ["frost", "happy"])
def test_a_head_on_ones_own_images(pairs, tiny, tmp_path, name):
    run, week = tmp_path / "run", loose_images(tmp_path / "week", {7: 8, 8: 8}, 0)
    ncenet.fit(pairs.parent / "source", run, overrides=tiny | {"method": name, "base.epochs": 1})
    with pytest.raises(NcenetError, match="--new"):
        ncenet.discover(run, week)
    with pytest.raises(NcenetError, match="--new 1 or more"):
        ncenet.discover(run, week, new=0)
    assert [category.id for category in ncenet.discover(run, week, new=2).new] == [7, 8]
    ncenet.merge(run, 7, 8)
    assert 8 not in {row.category_id for row in ncenet.predict(run, week).rows}
    assert "new-7" in ncenet.report(run).read_text()
    ncenet.undo(run)
    ncenet.undo(run)
    assert len(ncenet.discover(run, week, new=3).new) == 3


def test_a_methods_file_may_move_but_not_change(swept, pairs, grid, own_method, tmp_path):
    run, moved = shutil.copytree(swept["anchored.py"], tmp_path / "run"), shutil.copy(own_method, tmp_path / "b.py")
    ncenet.train(pairs, run, overrides=grid | {"method": moved})
    assert ncenet.evaluate(run, method=moved)["sessions"][-1] == last_entry(run)
    with pytest.raises(NcenetError, match=r"options\.pull=None, not 2"):
        ncenet.train(pairs, run, overrides=grid | {"method": moved, "options.pull": 2})
    moved.write_text(own_method.read_text().replace("1.0", "2.0"))
    with pytest.raises(NcenetError, match="started with other code"):
        ncenet.train(pairs, run, overrides=grid | {"method": moved})


def test_a_methods_hooks_and_a_file_mended_before_it_trained(pairs, tiny, tmp_path):
    settings = tiny | {"method": tmp_path / "mine.py", "cache.views": 0}
    for code, ending in ((HOOKS.replace("== 1", "== 2"), AssertionError), (HOOKS, SystemExit)):
        settings["method"].write_text(code)
        with pytest.raises(ending):
            ncenet.train(pairs, tmp_path / "run", overrides=settings)
    ncenet.train(pairs, tmp_path / "run", overrides=settings)
    weights = saved_weights(tmp_path / "run")
    with safe_open(tmp_path / "run/sessions/0/model.safetensors", "pt") as file:
        assert weights["0/epochs"] == json.loads(file.metadata()["ncenet"])["epoch"]
    assert weights["2/before"] == weights["1/epochs"] == weights["0/epochs"] + 3
    assert not torch.equal(weights["0/tail.norm.weight"], weights["1/tail.norm.weight"])


def test_the_docs_method_with_a_head(pairs, tiny, tmp_path):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-method.md").read_text(), re.DOTALL)[1]
    (tmp_path / "linear.py").write_text(code)
    settings = tiny | {"method": tmp_path / "linear.py", "discovery.count": "given", "base.lr": 0.05}
    sessions = ncenet.train(pairs, tmp_path / "run", overrides=settings)["sessions"]
    assert [entry["classifier"]["categories"] for entry in sessions] == [3, 5, 7]
    assert sessions[0]["classifier"]["all"] > 80


def test_an_option_reaches_the_method(swept, pairs, grid, own_method, tmp_path):
    ncenet.train(pairs, tmp_path / "run", overrides=grid | {"method": own_method, "options.pull": 0})
    assert_same_weights(tmp_path / "run", swept["gcd"], 1e-6)
    with pytest.raises(AssertionError):
        assert_same_weights(swept["anchored.py"], swept["gcd"], 1e-6)


@pytest.mark.parametrize(
    ("code", "settings", "message"),
    [
        ("class A(GCD: pass", {}, "SyntaxError.*line 2"),
        ("import absent", {}, "at line 2: ModuleNotFoundError"),
        ("", {}, "one subclass of ncenet.methods.Method, and has 0"),
        ("class A(GCD): pass\nclass B(GCD): pass", {}, "and has 2"),
        ("class A(GCD): options = {'pull': 1}", {"options.pul": 1}, "no options.pul. Its options are: pull"),
        ("class A(GCD): options = {'pull': 1}", {"options.pull": "x"}, "of type int"),
        ("class A(Happy): pass", {}, "no way to estimate a count"),
        ("class A(GCD): base_losses = lambda self, features, *_: features[0].sum()", {}, "a dict of scalars"),
        (SECTION.format("Head", "depth: int = 1"), {}, "clashes with the general settings"),
        (SECTION.format("Own", "T: int = 1"), {}, "own.T needs a lower-case name"),
        (SECTION.format("Own", "betas: tuple = (1, 2)"), {}, "a default that is a number"),
        (SHRINKING, {}, "own.weight has shrunk"),
        ("class A(Method): pass", {}, "needs a base_losses"),
        ("class A(GCD): base_losses = lambda self, features, *_: {'a': features[0].sum()}", {}, 'called "total"'),
    ],
)
def test_mistakes_in_a_methods_file(pairs, tiny, tmp_path, code, settings, message):
    (tmp_path / "mine.py").write_text(f"from ncenet.methods import *\n{code}\n")
    with pytest.raises(NcenetError, match=message):
        ncenet.train(pairs, tmp_path / "run", overrides=tiny | settings | {"method": tmp_path / "mine.py"})


def test_a_head_needs_new_classes(source, tiny, tmp_path):
    ncenet.prepare(source, tmp_path / "data", protocol_file(tmp_path, new_classes=0, new_images=0))
    with pytest.raises(NcenetError, match="needs new classes in each session"):
        ncenet.train(tmp_path / "data", tmp_path / "run", overrides=tiny | {"method": "frost"})
