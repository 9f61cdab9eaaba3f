"""fit, discover, predict and the edits."""

import json
import shutil
import subprocess
import tarfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import ncenet
from ncenet import NcenetError
from ncenet.data.formats import Picture
from ncenet.discovery.whitening import WhitenedSpace
from ncenet.features.extractor import Extractor
from ncenet.files import exclusive
from ncenet.methods import Method
from ncenet.runs import checkpoints
from tests.runtime.jobs import free_port
from tests.support import (
    BIN,
    assert_same_weights,
    class_folders,
    command,
    loose_images,
    picture,
    snapshot,
    spy,
    table,
    words,
)


@pytest.fixture(params=["stages", "trained_stages"])
def either(request, tmp_path):
    """Copies of a run before and after `discover`: by default, and with sessions that train."""
    return copies(request.getfixturevalue(request.param), tmp_path)


def copies(stages, tmp_path):
    return [shutil.copytree(stages / name, tmp_path / name) for name in ("fitted", "grown")]


def names(run):
    return [category.name for category in ncenet.categories(run)]


def votes(rows):
    """The commonest answer for each true class."""
    pairs = Counter((Path(row.path).name[0], row.category) for row in rows)
    return dict(pair for pair, _ in reversed(pairs.most_common()))


def test_new_categories_are_found_and_unseen_images_named(either, week, tmp_path):
    _, grown = either
    assert names(grown) == [*(f"class {label}" for label in range(6)), "new-6", "new-7"]
    before = snapshot(grown)
    rows = ncenet.predict(grown, loose_images(tmp_path / "unseen", dict.fromkeys(range(8), 10), 500)).rows
    answers = votes(rows)
    assert sorted(answers.values()) == names(grown)
    assert all(answers[str(label)] == f"class {label}" for label in range(6))
    assert np.mean([row.category == answers[Path(row.path).name[0]] for row in rows]) > 0.9
    assert all(row.runner_up != row.category and 0 <= row.runner_up_confidence <= row.confidence <= 1 for row in rows)
    assert snapshot(grown) == before
    ncenet.predict(grown, week, tmp_path / "again.csv")
    assert table(tmp_path / "again.csv") == table(grown / "sessions/1/assignments.csv")


def test_images_of_a_class_not_yet_met_look_unknown(fitted, week):
    rows = ncenet.predict(fitted, week).rows
    old, new = ([row.unknown for row in rows if (Path(row.path).name >= "6") == kind] for kind in (False, True))
    assert np.mean(new) > 0.5 > np.mean(old)


def test_a_batch_counts_once_wherever_it_lies(grown, week, tmp_path):
    before, moved = snapshot(grown), shutil.copytree(week, tmp_path / "moved")
    shutil.copy(moved / "6-100.png", moved / "copy.png")
    again = ncenet.discover(grown, moved, out=tmp_path / "again.csv")
    assert (again.session, again.new, len(table(tmp_path / "again.csv"))) == (None, [], 119)
    assert snapshot(grown) == before
    assert ncenet.discover(grown, moved, new=3).session is None

    more = ncenet.discover(grown, loose_images(moved, {6: 5}, 900))
    assert (more.session, more.new) == (2, [])
    assert sum(category.images for category in ncenet.categories(grown)) <= 60 + 118 + 5


def test_strays_of_several_batches_can_become_a_category(fitted, tmp_path):
    for batch in range(4):
        assert not ncenet.discover(fitted, loose_images(tmp_path / "all" / str(batch), {6: 6}, 10 * batch)).new
    assert len(ncenet.discover(fitted, tmp_path / "all").new) == 1
    assert ncenet.discover(fitted, tmp_path / "all").session is None


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_shards_give_what_their_folder_gives(fitted, grown, week, tmp_path, mode):
    with tarfile.open(shard := tmp_path / ("week.tar" + ".gz" * (mode != "w")), mode) as tar:
        tar.add(week, "week")
    rows = ncenet.discover(fitted, shard).predictions.rows
    assert [row[1:] for row in rows] == [row[1:] for row in ncenet.predict(grown, week).rows]
    assert rows[0].path == f"{shard}:week/0-100.png"


def test_edits_keep_ids_and_are_undone_in_turn(either, week):
    fitted, _ = either
    start = snapshot(fitted)
    rows = ncenet.discover(fitted, week).predictions.rows
    assert ncenet.rename(fitted, "new-7", " Café, “7” ").name == "Café, “7”"
    merged = ncenet.merge(fitted, 7, "new-6")
    assert (merged.id, merged.name, merged.merged) == (6, "Café, “7”", (7,))
    after = ncenet.predict(fitted, week).rows
    assert [row.category_id for row in after] == [min(row.category_id, 6) for row in rows]
    assert "merging" in ncenet.undo(fitted)
    assert "renaming" in ncenet.undo(fitted)
    assert ncenet.predict(fitted, week).rows == rows
    assert "session 1" in ncenet.undo(fitted)
    assert snapshot(fitted) == start
    with pytest.raises(NcenetError, match="nothing to undo"):
        ncenet.undo(fitted)


def test_a_session_after_a_merge_gives_out_fresh_ids_and_names(grown, tmp_path):
    ncenet.merge(grown, "class 1", "new-7")
    ncenet.rename(grown, "new-6", "new-8")
    found = ncenet.discover(grown, loose_images(tmp_path / "next", {7: 20, 8: 40}, 300), new=1)
    assert [(one.id, one.name, one.session) for one in found.new] == [(8, "new-8+", 2)]
    assert 7 not in {row.category_id for row in found.predictions.rows}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run, week: ncenet.rename(run, "new-66", "x"), "Did you mean 'new-6'"),
        (lambda run, week: ncenet.rename(run, "new-6", "Class 0"), "use `ncenet merge`"),
        (lambda run, week: ncenet.rename(run, "new-6", " "), "1 to 200 characters"),
        (lambda run, week: ncenet.merge(run, "new-6", 6), "two or more different"),
        (lambda run, week: ncenet.merge(run, *range(8)), "two must remain"),
        (lambda run, week: ncenet.undo(run / "absent"), "not a run folder"),
        (lambda run, week: ncenet.evaluate(run), "no test set"),
        (lambda run, week: ncenet.discover(run, week / "absent"), "does not exist"),
        (lambda run, week: ncenet.discover(run, run / "run.json"), "no usable image"),
        (lambda run, week: ncenet.discover(run, week, new=-1), "cannot be -1"),
        (lambda run, week: ncenet.discover(run, week, overrides={"seed": 1}), "seed was fixed"),
        (lambda run, week: ncenet.predict(run, week, run / "run.json"), "Choose another --out"),
        (lambda run, week: ncenet.report(run, run / "catalogue.json"), "Choose another --out"),
        (lambda run, week: ncenet.report(run, run / "sessions/1/assignments.csv"), "Choose another --out"),
        (lambda run, week: ncenet.export(run, week, run), "not an empty folder"),
        (lambda run, week: ncenet.fit(week.parent, run), "was started with"),
    ],
)
def test_a_refusal_changes_nothing(grown, week, call, message):
    before = snapshot(grown)
    with pytest.raises(NcenetError, match=message):
        call(grown, week)
    assert snapshot(grown) == before
    assert not (grown / "absent").exists()


def test_a_run_has_one_writer(grown):
    with exclusive(grown), pytest.raises(NcenetError, match="Another job"):
        ncenet.undo(grown)


@pytest.mark.parametrize(("classes", "count", "message"), [(1, 10, "has one class"), (3, 4, "has 4 different")])
def test_too_little_to_fit_is_refused(tiny, tmp_path, classes, count, message):
    with pytest.raises(NcenetError, match=message):
        ncenet.fit(class_folders(tmp_path / "few", classes, count), tmp_path / "run", overrides=tiny)
    assert not (tmp_path / "run").exists()


def test_fitting_again_keeps_the_sessions_and_other_images_are_refused(grown, usual, tmp_path):
    labelled, before = class_folders(tmp_path / "labelled", classes=6, count=10), ncenet.categories(grown)
    assert ncenet.fit(labelled, grown, overrides=usual) == before
    picture(0, 77).save(labelled / "class 0/more.png")
    with pytest.raises(NcenetError, match="other data"):
        ncenet.fit(labelled, grown, overrides=usual)


def test_an_image_in_two_classes_is_skipped(tiny, tmp_path):
    labelled = class_folders(tmp_path / "labelled", classes=2, count=10)
    shutil.copy(labelled / "class 0/0.png", labelled / "class 1/wrong.png")
    shutil.copy(labelled / "class 1/0.png", labelled / "class 1/twice.png")
    assert [one.images for one in ncenet.fit(labelled, tmp_path / "run", overrides=tiny)] == [9, 10]
    skipped = [row["skipped_path"] for row in table(tmp_path / "run/sessions/0/skipped.csv")]
    assert skipped == ["class 0/0.png", "class 1/wrong.png"]


def test_a_killed_discover_leaves_the_catalogue_and_can_be_repeated(trained_stages, week, tmp_path):
    fitted, grown = copies(trained_stages, tmp_path)
    before, history = ncenet.predict(fitted, week), (fitted / "catalogue.json").read_bytes()
    with subprocess.Popen([BIN / "ncenet", "discover", fitted, week, "checkpoint_seconds=0"]) as process:
        while not (fitted / "sessions/1/checkpoint.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    assert (fitted / "catalogue.json").read_bytes() == history
    assert ncenet.predict(fitted, week) == before
    ncenet.discover(fitted, week)
    assert_same_weights(fitted, grown)
    assert ncenet.categories(fitted) == ncenet.categories(grown)


def test_what_a_failed_discover_trained_is_not_used_for_another_batch(either, week, tmp_path):
    fitted, grown = either
    (tmp_path / "file").touch()
    with pytest.raises(NcenetError, match="Cannot write"):
        ncenet.discover(fitted, loose_images(tmp_path / "other", {9: 30}, 0), out=tmp_path / "file/out.csv")
    assert len(names(fitted)) == 6
    ncenet.discover(fitted, week)
    assert_same_weights(fitted, grown)


def test_a_benchmark_names_images_as_it_was_scored_and_can_go_on(reference, data, week, tmp_path):
    run = shutil.copytree(reference, tmp_path / "run")
    labels = np.array(json.loads((data / "answers/test.json").read_text())["labels"])
    answers = np.array([row.category_id for row in ncenet.predict(run, data / "test").rows])
    results = json.loads((run / "results.json").read_text())
    assert results["sessions"][-1]["classifier"]["old"] == pytest.approx(
        100 * np.mean((answers == labels)[labels < 3]), abs=1e-3
    )
    assert ncenet.discover(run, week).session == 3
    assert ncenet.evaluate(run) == results
    ncenet.undo(run)
    with pytest.raises(NcenetError, match="nothing to undo"):
        ncenet.undo(run)


def test_a_given_count(data, tiny, week, tmp_path):
    settings = tiny | {"discovery.count": "given"}
    ncenet.train(data, tmp_path / "run", overrides=settings, last_session=1)
    with pytest.raises(NcenetError, match="unfinished benchmark"):
        ncenet.discover(tmp_path / "run", week)
    with pytest.raises(NcenetError, match="unfinished benchmark"):
        ncenet.merge(tmp_path / "run", 0, 1)
    sessions = ncenet.train(data, tmp_path / "run", overrides=settings)["sessions"]
    assert [entry["classifier"]["categories"] for entry in sessions] == [3, 4, 5]
    with pytest.raises(NcenetError, match="--new"):
        ncenet.discover(tmp_path / "run", week)


def test_the_commands(grown, week, tmp_path):
    for arguments, shown in [
        (["rename", grown, "new-6", "[red]x"], "[red]x"),
        (["merge", grown, "new-7", "[red]x"], "[red]x"),
        (["undo", grown], "Undid the merging of '[red]x' and 'new-7'"),
        (["categories", grown], "new-7"),
        (["predict", grown, week, "--out", tmp_path / "out.csv"], "in 8 categories, and"),
    ]:
        process = command("ncenet", *arguments)
        assert shown in process.stdout, process.stderr
    assert list(table(tmp_path / "out.csv")[0])[:3] == ["path", "category", "confidence"]


@pytest.mark.slow
@pytest.mark.parametrize(("config", "trained"), [("two_cpus", False), ("two_cpus", True), ("zero3", True)])
def test_two_ranks_give_the_catalogue_of_one(stages, trained_stages, usual, tiny, week, tmp_path, config, trained):
    grown, settings = (trained_stages / "grown", tiny) if trained else (stages / "grown", usual)
    run, labelled = tmp_path / "run", class_folders(tmp_path / "labelled", classes=6, count=10)
    for arguments in (
        ["fit", labelled, "--run", run, *words(settings)],
        ["discover", run, week],
        ["rename", run, 0, "class 0"],
        ["export", run, week, "--out", tmp_path / "sorted"],
    ):
        options = "--config_file", f"launch/{config}.yaml", "--num_processes", 2, "--main_process_port", free_port()
        process = command(
            "accelerate", "launch", *options, "-m", "ncenet", *arguments, env={"GLOO_SOCKET_IFNAME": "lo"}
        )
        assert process.returncode == 0, process.stderr
    assert_same_weights(run, grown, 1e-5)
    assert ncenet.categories(run) == ncenet.categories(grown)
    assert len(list((tmp_path / "sorted").rglob("*.png"))) == 118


def test_discover_encodes_each_image_once_and_answers_as_predict_does(grown, week, tmp_path, monkeypatch):
    ncenet.merge(grown, 0, 1)
    batch = shutil.copytree(loose_images(tmp_path / "batch", {1: 5, 8: 30}, start=300), tmp_path / "batch/copies")
    shutil.copy(week / "6-100.png", batch)
    calls = spy(monkeypatch, Extractor, "extract")
    rows = ncenet.discover(grown, batch.parent).predictions.rows
    assert [len(images) for _, _, images, *_ in calls] == [35, 1]
    for row, alone in zip(rows, ncenet.predict(grown, batch.parent).rows, strict=True):
        assert row == pytest.approx(alone, abs=2e-4)
    assert len(rows) == 71


def test_discover_does_nothing_twice(fitted, week, monkeypatch):
    ncenet.merge(fitted, 0, 1)
    watched = (Picture, "load"), (Method, "__init__"), (checkpoints, "_load"), (WhitenedSpace, "points")
    decoded, built, loaded, whitened = (spy(monkeypatch, *place) for place in watched)
    ncenet.discover(fitted, week)
    assert (len(decoded), len(built), len(loaded)) == (118, 1, 1)
    # The batch is whitened by the frozen covariance, and by the whole one before and after the session updates it.
    assert len(whitened) == len({id(space) for space, *_ in whitened}) == 3


def test_a_trained_session_does_not_read_back_what_it_saved(trained_stages, week, tmp_path, monkeypatch):
    run, loaded = shutil.copytree(trained_stages / "fitted", tmp_path / "run"), spy(monkeypatch, checkpoints, "_load")
    ncenet.discover(run, week)
    assert loaded == [(run / "sessions/0/model.safetensors",)]


@pytest.mark.parametrize("settings", [{}, {"method": "ncenet", "incremental.epochs": 0}], ids=str)
def test_a_session_stores_only_what_changed(usual, tmp_path, settings):
    run = tmp_path / "run"
    ncenet.fit(class_folders(tmp_path / "labelled", 3, 10), run, overrides=usual | settings | {"base.epochs": 1})
    for session in (1, 2):
        ncenet.discover(run, loose_images(tmp_path / str(session), {0: 5, 1: 5}, 100 * session))
    assert list(run.glob("sessions/*/model.safetensors")) == [run / "sessions/0/model.safetensors"]
    assert json.loads((run / "sessions/2/model.json").read_text())["weights_of"] == 0
    width = 3 * 64
    assert (run / "sessions/2/catalogue.safetensors").stat().st_size < 0.55 * 4 * width**2
    (run / "sessions/2/model.json").write_text('{"weights_of": 2}')
    with pytest.raises(NcenetError, match=r"2/model\.json is missing or damaged"):
        ncenet.predict(run, tmp_path / "1")
