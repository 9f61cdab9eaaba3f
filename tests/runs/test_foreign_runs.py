"""A run folder is data. It chooses no code, download or path, and leads no write outside itself."""

import json
import os
import shutil

import pytest

import ncenet
from ncenet import NcenetError
from ncenet.config import trust
from ncenet.recipes import load_config
from ncenet.recipes.loading import SHIPPED
from tests.support import class_folders, snapshot

METHOD = "from ncenet.methods import GCD\nopen(__file__ + '.ran', 'w').close()\nclass Mine(GCD): pass\n"


def edit_record(run, change):
    record = json.loads((run / "run.json").read_text())
    change(record)
    (run / "run.json").write_text(json.dumps(record))


@pytest.fixture
def benchmark(reference, tmp_path):
    return shutil.copytree(reference, tmp_path / "run")


def test_a_methods_file_runs_only_if_it_is_named(benchmark, data, week, tmp_path):
    (method := benchmark / "method.py").write_text(METHOD)
    edit_record(benchmark, lambda record: record["config"].update(method=str(method)))
    (benchmark / "config.yaml").write_text("method: method.py")
    for call in (
        lambda: ncenet.predict(benchmark, week),
        lambda: ncenet.discover(benchmark, week),
        lambda: ncenet.export(benchmark, week, tmp_path / "sorted"),
        lambda: ncenet.evaluate(benchmark),
        lambda: ncenet.train(data, tmp_path / "again", benchmark / "config.yaml"),
    ):
        with pytest.raises(NcenetError, match=r"asks to run the code in .*method\.py.* (method=|--method )FILE"):
            call()
    ncenet.report(benchmark)
    assert not (benchmark / "method.py.ran").exists()
    assert ncenet.predict(benchmark, week, overrides={"method": method}).rows
    assert (benchmark / "method.py.ran").exists()
    with pytest.raises(NcenetError, match="asks to run"):
        ncenet.predict(benchmark, week)


def test_training_trusts_those_bytes_at_that_path_for_that_user(tiny, week, tmp_path, monkeypatch):
    (method := tmp_path / "mine.py").write_text(METHOD)
    run = tmp_path / "run"
    ncenet.fit(class_folders(tmp_path / "labelled", 2, 10), run, overrides=tiny | {"method": method, "base.epochs": 0})
    assert ncenet.predict(run, week).rows

    def assert_refused():
        with pytest.raises(NcenetError, match="asks to run"):
            ncenet.predict(run, week)

    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
        assert_refused()
    method.write_text(METHOD + "# Changed.")
    assert_refused()
    (run / "mine.py").write_text(METHOD)
    edit_record(run, lambda record: record["config"].update(method=str(run / "mine.py")))
    assert_refused()


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        ({"name": "hf-hub:someone/model"}, "download the model 'hf-hub:someone/model'"),
        ({"name": "local-dir:/elsewhere"}, "backbone.name=NAME"),
        ({"name": "vit_giant_patch14_dinov2.lvd142m", "weights": None}, "download the model"),
        ({"weights": "/elsewhere/weights.pth"}, "read the weights in '/elsewhere/weights.pth'"),
    ],
)
def test_a_folder_chooses_no_download_and_no_file(grown, week, backbone, message):
    edit_record(grown, lambda record: record["config"]["backbone"].update(backbone))
    with pytest.raises(NcenetError, match=message):
        ncenet.predict(grown, week)


def test_data_and_weights_need_naming_once(benchmark, data, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    with pytest.raises(NcenetError, match="--data FOLDER"):
        ncenet.evaluate(benchmark)
    with pytest.raises(NcenetError, match="--weights FILE"):
        ncenet.evaluate(benchmark, data=data)
    assert ncenet.evaluate(benchmark, weights=tiny["backbone.weights"]) == ncenet.evaluate(benchmark)


def test_exactly_the_shipped_backbones_need_no_naming():
    assert set(trust.BACKBONES) == {load_config(path.stem).backbone.name for path in SHIPPED.glob("*.yaml")}


def test_a_runs_recipe_cannot_lead_to_another(benchmark):
    (benchmark / "config.yaml").write_text("extends: sessions/more.yaml")
    with pytest.raises(NcenetError, match="cannot extend"):
        load_config(benchmark / "config.yaml")


def test_no_write_follows_a_link(grown, tmp_path):
    (target := tmp_path / "thesis.txt").write_text("mine")
    for name in (".report.html.partial", ".report.html.sha256", ".catalogue.json.partial"):
        (grown / name).symlink_to(target)
    assert "new-6" in ncenet.report(grown).read_text()
    ncenet.rename(grown, "new-6", "x")
    (grown / ".lock").unlink(missing_ok=True)
    (grown / ".lock").symlink_to(target)
    with pytest.raises(NcenetError, match="Cannot write"):
        ncenet.undo(grown)
    assert target.read_text() == "mine"


@pytest.mark.parametrize("name", ["sessions", "sessions/1", "sessions/1/gallery.json", "catalogue.json"])
def test_a_link_out_of_the_folder_is_refused(grown, tmp_path, name):
    (outside := tmp_path / "outside").mkdir()
    (grown / name).symlink_to((grown / name).rename(outside / "moved"))
    before = snapshot(outside)
    with pytest.raises(NcenetError, match="through a symbolic link"):
        ncenet.report(grown)
    if not name.endswith("gallery.json"):
        with pytest.raises(NcenetError, match="through a symbolic link"):
            ncenet.undo(grown)
        assert not list(grown.glob("*.mark"))
    assert snapshot(outside) == before


def test_a_link_to_the_whole_folder_is_fine_and_a_pipe_is_not(grown, tmp_path):
    (tmp_path / "link").symlink_to(grown)
    assert ncenet.report(tmp_path / "link").exists()
    (grown / "sessions/1/gallery.json").unlink()
    os.mkfifo(grown / "sessions/1/gallery.json")
    with pytest.raises(NcenetError, match="not an ordinary file"):
        ncenet.report(grown)
