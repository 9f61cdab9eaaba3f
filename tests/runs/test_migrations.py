"""Folders written by each released format must open, whole, for ever. Never regenerate tests/released/."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import ncenet
from ncenet.data.manifest import Manifest
from ncenet.runs.store import RunStore
from tests.support import ROOT, assert_same_weights, loose_images, snapshot, table


def write_backbone(path):
    """The weights that the stored runs were started on. RandomState's stream is frozen."""
    state, random = timm.create_model("test_vit", img_size=32).state_dict(), np.random.RandomState(0)
    noise = {name: random.uniform(-0.2, 0.2, state[name].shape) for name in sorted(state)}
    weights = {name: values + ("norm" in name and name.endswith("weight")) for name, values in noise.items()}
    save_file({name: torch.from_numpy(values).float() for name, values in weights.items()}, path)


def test_format_1_is_scored_and_continued(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests/released/format-1", tmp_path / "copy")
    monkeypatch.chdir(folder)
    write_backbone("vit.safetensors")
    base = snapshot(folder / "run/sessions/0")
    stored = json.loads((folder / "run/results.json").read_text())["sessions"]
    assert ncenet.evaluate("run", data="data", weights="vit.safetensors")["sessions"][0]["kmeans"] == pytest.approx(
        stored[0]["kmeans"]
    )
    sessions = ncenet.train("data", "run", "run/config.yaml", {"backbone.weights": "vit.safetensors"})["sessions"]
    assert (sessions[0], len(sessions)) == (stored[0] | {"classifier": sessions[0]["classifier"]}, 2)
    assert snapshot(folder / "run/sessions/0").items() > base.items()
    assert len(ncenet.categories("run")) == sessions[1]["classifier"]["categories"]


def test_a_released_manifest_is_written_again_with_the_same_checksum():
    """Or repeating `prepare` to restore a shard would be refused."""
    manifest = Manifest.load(ROOT / "tests/released/format-1/data")
    assert manifest.sealed().checksum == manifest.checksum


def test_format_1_goes_on_without_a_catalogue_if_its_first_images_are_gone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/format-1", tmp_path / "copy"))
    write_backbone("vit.safetensors")
    shutil.rmtree("data/session-0")
    sessions = ncenet.train("data", "run", "run/config.yaml", {"backbone.weights": "vit.safetensors"})["sessions"]
    assert [set(entry) & {"kmeans", "classifier"} for entry in sessions] == [{"kmeans"}] * 2
    assert "no catalogue from session 0 on" in capsys.readouterr().err


def test_a_format_1_checkpoint_is_resumed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/format-1", tmp_path / "copy"))
    write_backbone("vit.safetensors")
    session = shutil.copytree("run", tmp_path / "resumed") / "sessions/1"
    session.mkdir()
    shutil.copy(ROOT / "tests/released/format-1-session-1-checkpoint.safetensors", session / "checkpoint.safetensors")
    for run in ("run", tmp_path / "resumed"):
        ncenet.train("data", run, "run/config.yaml", {"backbone.weights": "vit.safetensors"})
    assert "Resuming session 1 at step 1 of 2" in capsys.readouterr().err
    assert_same_weights("run", tmp_path / "resumed", 1e-6)


@pytest.mark.parametrize(("name", "new", "steps"), [("", None, 4), ("-frost", 2, 3), ("-happy", 2, 3)])
def test_format_2_answers_as_it_did_and_is_continued(tmp_path, monkeypatch, name, new, steps):
    monkeypatch.chdir(shutil.copytree(ROOT / f"tests/released/format-2{name}", tmp_path / "copy"))
    write_backbone("vit.safetensors")
    unseen = loose_images(Path("unseen"), dict.fromkeys(range(5), 2), 200)
    rows = ncenet.predict("run", unseen, overrides={"backbone.weights": "vit.safetensors"}).rows
    for row, stored in zip(rows, table("expected.csv"), strict=True):
        assert (row.path, row.category) == (stored["path"], stored["category"])
        assert row.confidence == pytest.approx(float(stored["confidence"]), abs=0.01)
    assert "Café" in ncenet.report("run").read_text()
    assert ncenet.discover("run", "unseen", new=new).session == 2
    for _ in range(steps):
        ncenet.undo("run")
    assert [category.name for category in ncenet.categories("run")] == ["class 0", "class 1", "class 2"]


def test_an_old_default_run_is_continued_by_its_own_command(usual, data, tmp_path):
    """Up to 0.6.0 it was recorded as `ncenet` with no incremental epochs."""
    run, settings = tmp_path / "runs/run", usual | {"base.epochs": 1}
    ncenet.train(data, run, overrides=settings | {"method": "ncenet", "incremental.epochs": 0}, last_session=1)
    metadata = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(metadata | {"format": 2, "versions": {"ncenet": "0.6.0"}}))
    (row,) = ncenet.sweep(data, tmp_path / "runs", grid=settings | {"seed": [0, 1]})
    assert (row.label, row.runs) == ("frozen", [run, tmp_path / "runs/seed=1"])
    both = settings | {"method": ["frozen", "ncenet"], "incremental.epochs": 0}
    assert [row.runs[0].name for row in ncenet.sweep(data, tmp_path / "runs", grid=both)] == ["method=frozen", "run"]
    assert ncenet.train(data, run, overrides=settings) == ncenet.train(data, tmp_path / "new", overrides=settings)


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-2-frost"])
def test_older_metadata_gets_the_values_that_it_was_trained_with(name):
    metadata = RunStore(ROOT / f"tests/released/{name}/run").metadata()
    assert (metadata.config.backbone.frame, metadata.config.backbone.pixels) == ("centre", "stored")
    assert metadata.class_token_only


def test_continuing_an_old_run_marks_it_as_too_new_for_old_releases(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/format-2", tmp_path / "copy"))
    write_backbone("vit.safetensors")
    before, images = snapshot(Path("run/sessions")), loose_images(Path("unseen"), {0: 5}, 200)
    ncenet.discover("run", images, overrides={"backbone.weights": "vit.safetensors"})
    assert json.loads(Path("run/catalogue.json").read_text())["format"] == 3
    assert snapshot(Path("run/sessions")).items() > before.items()
