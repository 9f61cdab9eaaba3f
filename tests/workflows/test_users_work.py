"""What a person has corrected or added is never lost, and what they have not confirmed is never learnt."""

import csv
import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

import ncenet
from ncenet import NcenetError
from ncenet.data.sources import read_source
from ncenet.data.sources.corrections import Answer, unconfirmed
from tests.support import class_folders, command, loose_images, picture, snapshot, table


def save(path, rows):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path.read_bytes()


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: [rows[0] | {"category": "mine"}, *rows[1:]],
        lambda rows: [row | {"notes": ""} for row in rows],
        lambda rows: rows[1:],
    ],
)
def test_an_edited_table_is_not_replaced(grown, week, tmp_path, edit):
    ncenet.predict(grown, week, out := tmp_path / "w.csv")
    edited = save(out, edit(table(out)))
    for call in (ncenet.predict, ncenet.discover):
        with pytest.raises(NcenetError, match="has been edited"):
            call(grown, week, out=out)
    assert out.read_bytes() == edited


def test_a_table_of_unknown_history_is_kept_beside_the_new_one(grown, week, tmp_path):
    ncenet.predict(grown, week, first := tmp_path / "first.csv")
    edited = save(out := tmp_path / "w.csv", table(first)[:3])
    for images in (week, week / "0-100.png"):
        ncenet.predict(grown, images, out)
    assert [path.read_bytes() for path in tmp_path.glob("w.kept-*.csv")] == [edited]
    assert len(table(out)) == 1


def test_an_edited_comparison_or_report_is_not_replaced(reference, grown, tmp_path):
    for out, write in {"t.tex": partial(ncenet.compare, reference), "r.html": partial(ncenet.report, grown)}.items():
        write(path := tmp_path / out)
        write(path)
        path.write_text(path.read_text() + "My caption")
        with pytest.raises(NcenetError, match="has been edited"):
            write(path)


def test_undo_and_the_next_session_leave_a_users_files(grown, week):
    session = grown / "sessions/1"
    (session / "notes").mkdir()
    mine = {"notes/todo.txt": b"mine", "assignments.csv": save(session / "assignments.csv", [{"path": "corrected"}])}
    (session / "notes/todo.txt").write_bytes(b"mine")
    (grown / "tensorboard/session-1").mkdir()
    (grown / "tensorboard/session-1/plot.png").write_bytes(b"mine")
    backup = snapshot(shutil.copytree(session, grown / "sessions/2024"))
    (grown / "sessions/7").symlink_to("0")
    ncenet.undo(grown)
    assert snapshot(grown / "sessions/2024") == backup
    (grown / "sessions/7").unlink()
    assert snapshot(session) == mine
    assert snapshot(grown / "tensorboard/session-1") == {"plot.png": b"mine"}
    assert ncenet.discover(grown, week).session == 1
    assert set(mine.values()) < set(snapshot(session).values())


def test_an_edited_recipe_outlasts_a_repeated_fit(fitted, usual, tmp_path):
    (recipe := fitted / "config.yaml").write_text(edited := recipe.read_text() + "# My notes.")
    ncenet.fit(class_folders(tmp_path / "labelled", classes=6, count=10), fitted, overrides=usual)
    assert recipe.read_text() == edited


def test_undo_needs_no_free_space(grown, fitted, week):
    ncenet.rename(grown, "new-6", "x")
    for undone in ("renaming", "session 1"):
        assert undone in command("ncenet", "undo", grown, file_limit=1).stdout
    assert ncenet.categories(grown) == ncenet.categories(fitted)
    assert not (grown / "sessions/1").exists()
    ncenet.discover(grown, week)
    ncenet.rename(grown, "new-6", "x")  # The history is now what it was when the steps were undone.
    assert ncenet.categories(grown)[6].name == "x"
    assert not list(grown.glob("*.mark"))


def test_photos_added_to_an_export_are_used_or_listed(grown, week, tmp_path):
    inbox = shutil.copytree(week, tmp_path / "inbox")
    ncenet.export(grown, inbox, inbox / "sorted")
    picture(0, 900).save(added := inbox / "sorted/class 0/added.png")
    found = ncenet.predict(grown, inbox)
    assert {row.path for row in found.rows} == {str(path) for path in (*inbox.glob("*.png"), added)}
    assert len(found.skipped) == 118
    (inbox / "sorted/.ncenet-export").write_bytes(b"")  # As 0.5.0 wrote it.
    assert list(ncenet.predict(grown, inbox).skipped) == [str(inbox / "sorted")]
    (inbox / "sorted/_unknown").mkdir(exist_ok=True)
    added.rename(inbox / "sorted/_unknown/added.png")
    assert isinstance({one.origin: one.content for one in read_source(inbox / "sorted")}["_unknown/added.png"], OSError)


def test_unknown_rows_are_learnt_only_once_corrected_or_confirmed(fitted, week, tmp_path):
    ncenet.predict(fitted, week, out := tmp_path / "w.csv")
    rows = table(out)
    corrected, confirmed, *left = [row for row in rows if row["unknown"] == "True"]
    corrected["category"], confirmed["unknown"] = "heron", "FALSE"
    save(out, rows)
    samples = list(read_source(out))
    assert {one.origin for one in samples if isinstance(one.content, OSError)} == {row["path"] for row in left}
    assert [one.origin for one in samples if one.label[1] == "heron"] == [corrected["path"]]


@pytest.mark.parametrize(
    ("rows", "left_out"),
    [
        ("cat False 0 dog, cat WAHR 0 dog, fox True 0 dog, fox True 0 dog", [1]),
        ("cat True 0 dog, dog True 0 dog, dog FALSCH 1 cat", [0]),
        ("dog False 0 fox, cat True 0 fox, dog False 1 cat", [1]),  # The sure rows were corrected instead.
        ("cat False 0 dog, cat True 1 fox", []),
        ("dog False 0 fox, dog False 0 fox, cat False 0 fox, cat True 0 fox", [3]),
        ("cat False 0 dog, cat False 0 dog, fox False 0 dog, fox True 0 dog, dog False 1 cat", []),
        ("dog True 0 fox, dog True 0 fox, cat True 0 fox", [0, 1, 2]),  # Either could be the guess.
        ("fox True 0 dog", [0]),  # Nothing shows that id 0 has another name.
    ],
)
def test_which_unknown_rows_nobody_corrected(rows, left_out):
    verdicts = unconfirmed([Answer(*row.split()) for row in rows.split(",")])
    assert [at for at, verdict in enumerate(verdicts) if verdict] == left_out


def test_a_name_that_is_not_utf_8_leads_back_to_its_file(grown, tmp_path):
    folder = loose_images(tmp_path / "in", {0: 1}, 100)
    path = (folder / "0-100.png").rename(folder / os.fsdecode(b"caf\xe9 100%.png"))
    ncenet.predict(grown, folder, out := tmp_path / "w.csv")
    assert table(out)[0]["path"] == f"{folder.as_uri()}/caf%E9%20100%25.png"
    assert [(Path(one.origin), one.content) for one in read_source(out)] == [(path, path.read_bytes())]


def test_a_table_has_the_format_that_its_name_says(grown, week, tmp_path):
    for _ in range(2):
        rows = ncenet.predict(grown, week, tmp_path / "p.JSON").rows
        assert json.loads((tmp_path / "p.JSON").read_text()) == [row._asdict() for row in rows]
    for name in ("p.parquet", "p.xlsx", "p.tsv", "p.csv.gz"):
        with pytest.raises(NcenetError, match="written as CSV"):
            ncenet.predict(grown, week, tmp_path / name)
    with pytest.raises(NcenetError, match="written as HTML"):
        ncenet.report(grown, tmp_path / "report.pdf")


def test_either_spelling_of_an_accent_names_a_category(grown):
    assert ncenet.rename(grown, "new-6", "cafe\u0301").name == "café"
    with pytest.raises(NcenetError, match="Another category"):
        ncenet.rename(grown, "new-7", "Café")
    assert ncenet.rename(grown, "cafe\u0301", "bar").id == 6
