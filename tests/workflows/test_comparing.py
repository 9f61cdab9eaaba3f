"""Sweeps, shared base sessions, and tables."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import ncenet
from ncenet import NcenetError
from tests.support import assert_same_weights, command, snapshot, table


def trained_its_base(run):
    return any(b"loss/total" in path.read_bytes() for path in (run / "tensorboard/session-0").glob("events.*"))


def test_methods_of_one_kind_share_a_base_session(swept):
    assert [name for name, run in swept.items() if not trained_its_base(run)] == ["frozen", "gcd", "autonovel"]


def test_a_shared_base_session_changes_no_result(swept, pairs, grid, tmp_path):
    ncenet.train(pairs, tmp_path / "run", overrides=grid | {"method": "autonovel"})
    assert trained_its_base(tmp_path / "run")
    assert_same_weights(tmp_path / "run", swept["autonovel"])
    assert (tmp_path / "run/results.json").read_text() == (swept["autonovel"] / "results.json").read_text()


@pytest.mark.parametrize(
    ("change", "shared"),
    [
        ({"ncrl.prototypes": "random"}, True),
        ({"seed": 1, "base.seed": 0}, True),
        ({}, False),
        ({"seed": 1}, False),
        ({"base.lr": 0.001}, False),
        ({"cache.views": 2}, False),
    ],
    ids=str,
)
def test_which_runs_share_one(swept, pairs, grid, tmp_path, change, shared):
    shutil.copytree(swept["ncenet"], tmp_path / "first")
    ncenet.train(pairs, tmp_path / "run", overrides=grid | {"method": "ncenet"} | change, last_session=0)
    assert trained_its_base(tmp_path / "run") != shared


def test_naming_the_base_run(swept, pairs, data, grid, own_method, tmp_path):
    settings, run = grid | {"method": "gcd"}, tmp_path / "run"
    for folder, base, change, message in (
        (pairs, swept["happy"], {}, "method=happy, not gcd"),
        (pairs, swept["ncenet"], {"seed": 1}, r"base\.seed=0, not 1"),
        (pairs, swept["frost"], {"method": own_method, "base.encoder_gradient": 0.1}, "do not belong to the model"),
        (data, swept["ncenet"], {}, "other data"),
        (pairs, tmp_path / "absent", {}, "not a run folder"),
    ):
        with pytest.raises(NcenetError, match=message):
            ncenet.train(folder, run, overrides=settings | change, base=base)
        assert not run.exists()
    ncenet.train(pairs, run, overrides=grid | {"method": own_method}, base=swept["ncenet"])
    assert not trained_its_base(run)
    assert json.loads((run / "run.json").read_text())["base"] == str(swept["ncenet"])
    assert_same_weights(run, swept["anchored.py"])


def test_a_sweep_is_checked_first_and_then_grows(data, tiny, tmp_path):
    runs, quick = tmp_path / "runs", tiny | {"base.epochs": 1, "incremental.epochs": 1}
    for grid, message in (({"bckd.loss": ["mse", "l1"]}, "l1 is not possible"), ({"seed": [0, "0"]}, "twice")):
        with pytest.raises(NcenetError, match=message):
            ncenet.sweep(data, runs, grid=quick | grid)
    with pytest.raises(NcenetError, match="1 to 1,000"):
        ncenet.sweep(data, runs, grid={"seed": range(10**9)})
    (tmp_path / "bad.py").write_text("(")
    with pytest.raises(NcenetError, match="SyntaxError"):
        ncenet.sweep(data, runs, grid=quick | {"method": ["gcd", tmp_path / "bad.py"]})
    assert not runs.exists()
    ncenet.sweep(data, runs, grid=quick)
    before = snapshot(runs / "run/sessions")
    (row,) = ncenet.sweep(data, runs, grid=quick | {"seed": [0, 1]})
    assert [run.name for run in row.runs] == ["run", "seed=1"]
    assert snapshot(runs / "run/sessions") == before
    assert table(runs / "table.csv")[0]["runs"] == "2"
    (row,) = ncenet.sweep(data, runs, grid=quick | {"incremental.epochs": 0})
    assert (row.runs[0].name, row.label) == ("run-2", "frozen")
    (row,) = ncenet.sweep(data, runs, grid=quick | {"method": "ncenet", "incremental.epochs": 0})
    assert (row.runs[0].name, row.label) == ("run-3", "ncenet incremental.epochs=0")


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"incremental.lr": [0.1, 0.2]}, "on method=frozen"),
        ({"method": "gcd", "incremental.epochs": 0, "incremental.lr": [0.1, 0.2]}, "with incremental.epochs=0"),
        ({"method": "frozen", "incremental.epochs": [1, 2]}, "on method=frozen"),
        ({"method": ["frost", "autonovel"], "head.width": [0, 8]}, "on method=frost"),
        ({"method": "happy", "discovery.min_images": [4, 8]}, "on method=happy"),
        ({"base.step_epochs": [1, 2]}, "without base.schedule=steps"),
        ({"method": "ncenet", "ncrl.prototype_count": [5, 9]}, "with ncrl.prototypes=commonalities"),
        ({"method": "ncenet", "ncrl.threshold": 0.5, "ncrl.neighbours": [1, 2]}, "with an ncrl.threshold"),
        ({"method": "ncenet", "bckd.loss": "mse", "bckd.temperature": [1, 2]}, "with bckd.loss=mse"),
    ],
)
def test_a_sweep_over_a_setting_that_no_run_reads_is_refused(data, tmp_path, grid, message):
    with pytest.raises(NcenetError, match=f"no effect {message}"):
        ncenet.sweep(data, tmp_path / "runs", grid=grid)
    assert not (tmp_path / "runs").exists()


def variant(run, target, seed, config=None, **record):
    """A copy of a run's records, with other settings and seeded scores."""
    target.mkdir()
    shutil.copy(run / "catalogue.json", target)
    fields, results = (json.loads((run / name).read_text()) for name in ("run.json", "results.json"))
    fields |= record | {"config": fields["config"] | {"seed": seed} | (config or {})}
    scores = np.random.default_rng(seed).uniform(0, 100, 3)
    for entry, score in zip(results["sessions"], scores, strict=True):
        entry["classifier"]["all"] = score
    (target / "run.json").write_text(json.dumps(fields))
    (target / "results.json").write_text(json.dumps(results))
    return scores


def test_mean_and_spread_over_seeds(swept, tmp_path):
    scores = np.array([variant(swept["gcd"], tmp_path / f"a{seed}", seed) for seed in range(3)])
    variant(swept["gcd"], tmp_path / "b", 0, {"batch_size": 4})
    for session, values in (("last", scores[:, 2]), (1, scores[:, 1]), ("mean", scores[:, 1:].mean(1))):
        many, one = ncenet.compare(tmp_path, session=session)
        assert many.scores["All"] == pytest.approx((values.mean(), values.std(ddof=1)))
    assert (many.settings, one.settings) == ({"batch_size": "8"}, {"batch_size": "4"})
    assert (len(many.runs), one.scores["All"].deviation) == (3, None)

    outputs = [tmp_path / f"out.{suffix}" for suffix in ("md", "tex", "csv", "png", "svg", "pdf")]
    for _ in range(2):
        ncenet.compare(sorted(tmp_path.iterdir()), outputs)
    mean, deviation = scores[:, 2].mean(), scores[:, 2].std(ddof=1)
    assert f" {mean:.1f} ± {deviation:.1f} |" in outputs[0].read_text()
    assert f"gcd & estimate & 8 & 3 & {mean:.1f} $\\pm$ {deviation:.1f} &" in outputs[1].read_text()
    assert float(table(outputs[2])[0]["all_sd"]) == pytest.approx(deviation, abs=1e-4)
    assert Image.open(outputs[3]).width > 1000


def test_class_orders_are_averaged_but_other_data_is_not(swept, tmp_path):
    variant(swept["gcd"], tmp_path / "a", 0, data="/first")
    variant(swept["gcd"], tmp_path / "b", 0, data="/second", data_checksum="2")
    variant(swept["gcd"], tmp_path / "c", 0, data="/third", data_checksum="3", benchmark="3")
    variant(swept["frozen"], tmp_path / "d", 0, data="/first")
    assert [row.settings["data"] for row in ncenet.compare(tmp_path)] == ["first + second", "third", "first"]


def test_what_cannot_be_compared(swept, tmp_path):
    for name in "ab":
        variant(swept["gcd"], tmp_path / name, 0)
    (tmp_path / "notes.md").write_text("mine")
    Image.new("L", (1, 1)).save(tmp_path / "photo.png")
    results = json.loads((tmp_path / "b/results.json").read_text())
    (tmp_path / "b/results.json").write_text(json.dumps(results | {"sessions": results["sessions"][:2]}))
    assert [row.runs for row in ncenet.compare(tmp_path)] == [[tmp_path / "a"]]
    for runs, options, message in (
        ("ab", {}, "no scores for session 2"),
        ("ab", {"session": 1}, "same data, settings and seed"),
        ("c", {}, "not a run folder"),
        ("a", {"scores": ["best"]}, "Choose among"),
        ("a", {"session": "first"}, "a number, last or mean"),
        ("a", {"out": tmp_path / "notes.md"}, "not this command's own output"),
        ("a", {"out": tmp_path / "photo.png"}, "not this command's own output"),
        ("a", {"out": tmp_path / "table.xlsx"}, "must end in"),
    ):
        with pytest.raises(NcenetError, match=message):
            ncenet.compare([tmp_path / name for name in runs], **options)


def test_users_text_stays_text(swept, tmp_path):
    variant(swept["anchored.py"], tmp_path / "a", 0, {"method": "/=a|<b>_$x^{$%.py"})
    outputs = [tmp_path / f"out.{suffix}" for suffix in ("md", "tex", "csv", "png")]
    ncenet.compare(tmp_path / "a", outputs)
    assert r"| =a\|\<b\>\_\$x^{\$%.py |" in outputs[0].read_text()
    assert r"=a\textbar{}\ensuremath{<}b\ensuremath{>}\_\$x\^{}\{\$\%.py &" in outputs[1].read_text()
    assert table(outputs[2])[0]["method"] == "'=a|<b>_$x^{$%.py"


def test_the_command(swept):
    printed = command("ncenet", "compare", swept["frost"], swept["autonovel"], "--format", "csv").stdout
    rows = list(csv.DictReader(io.StringIO(printed)))
    entry = json.loads((swept["frost"] / "results.json").read_text())["sessions"][-1]
    assert [(row["method"], row["count"]) for row in rows] == [("frost", "given"), ("autonovel", "given")]
    assert float(rows[0]["new_j_mean"]) == entry["incd"]["new_j"]


@pytest.mark.parametrize(
    ("settings", "message"), [(["seed=0", "Seed=1"], "given twice"), (["seed=0,", "1"], "no space")]
)
def test_a_sweep_loses_no_value(tmp_path, settings, message):
    assert message in command("ncenet", "sweep", "--data", tmp_path, "--runs", tmp_path, *settings).stderr
