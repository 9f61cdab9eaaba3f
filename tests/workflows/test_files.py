"""Ordinary files going in, and users' text coming out."""

import os
import tarfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from PIL import Image

import ncenet
from ncenet import NcenetError
from ncenet.data.images import Decoding, decode
from ncenet.data.sources import read_source, read_unlabelled
from ncenet.outputs import from_cell, to_cell
from tests.support import encoded, picture, snapshot, table

HOSTILE = ["=cmd|' /C calc'!A0", "../../out", "a/b", "A:B", "CON", "_unknown", "é" * 200, "-rf"]


def test_every_kind_of_file_gets_its_own_row(grown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = {label: picture(label, 700, (96, 64)).resize((24, 16)).resize((600, 400)) for label in range(6)}
    turned = Image.Exif()
    turned[0x0112] = 6
    good = {
        "a/same.name.PNG": (0, encoded(images[0].convert("RGBA"))),
        "b/deep/same.name.PNG": (1, encoded(images[1].convert("P"), "GIF")),
        'it\'s "ünï", ok.jpg': (2, encoded(images[2].convert("CMYK"), "JPEG")),
        "=1+1.heic": (3, encoded(images[3], "HEIF")),
        "no extension": (4, encoded(images[4].rotate(90, expand=True), "JPEG", exif=turned)),
        "line\nbreak.webp": (5, encoded(images[5], "WEBP")),
    }
    bad = {"a/cut.jpg": encoded(images[0], "JPEG")[:900], "b/empty.png": b"", "c/cut.heic": good["=1+1.heic"][1][:700]}
    litter = dict.fromkeys([".DS_Store", "a/._same.name.PNG", "__MACOSX/a/x.png", "Thumbs.db"], b"x")
    Path("in").mkdir()
    monkeypatch.chdir("in")
    for name, content in ({name: content for name, (_, content) in good.items()} | bad | litter).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
    with Path("huge.tif").open("wb") as file:
        file.truncate(2**30)
    run = grown.rename("run")
    ncenet.export(run, ".", "sorted")
    ncenet.report(run, "report.html")
    ours = {"run", *(path.as_posix() for path in Path("sorted").glob("*/*"))}
    for _ in range(2):
        ncenet.predict(run, ".", "out.csv")
        assert {row["path"].removeprefix("./"): row["category"] for row in table("out.csv")} == {
            name: f"class {label}" for name, (label, _) in good.items()
        }
        assert {row["skipped_path"] for row in table("out.skipped.csv")} == {*bad, "huge.tif", *ours}
    assert table("out.csv")[0]["path"] == "./=1+1.heic"
    ncenet.predict(run, "b/deep", "out.csv")
    assert not Path("out.skipped.csv").exists()


def test_heic_is_turned_once():
    image, turned = picture(0, 0, (8, 4)).resize((128, 64), Image.Resampling.BICUBIC), Image.Exif()
    turned[0x0112] = 6
    pixels = decode(encoded(image, "HEIF", exif=turned.tobytes(), quality=95), Decoding(64))
    assert np.abs(pixels - np.asarray(image.rotate(-90, expand=True), dtype=float)).mean() < 4


@pytest.mark.parametrize("link", [False, True])
def test_names_stay_text_in_tables_and_exported_paths(grown, week, tmp_path, link):
    for id_, name in enumerate(HOSTILE):
        ncenet.rename(grown, id_, name)
    for folder in ("one", "two"):
        (tmp_path / "in" / folder).mkdir(parents=True)
        for path in week.iterdir():
            os.link(path, tmp_path / "in" / folder / path.name)
    before, out = snapshot(tmp_path / "in"), tmp_path / "deep/er/sorted"
    rows = ncenet.export(grown, tmp_path / "in", out, link=link).rows
    files = list((tmp_path / "deep").rglob("*.png"))
    assert {(file.parent.parent, file.is_symlink()) for file in files} == {(out, link)}
    assert len({file.parent.name.casefold() for file in files} - {"_unknown"}) == len(HOSTILE)
    contents = [sorted(file.read_bytes() for file in folder.iterdir()) for folder in out.iterdir() if folder.is_dir()]
    groups = {}
    for row in rows:
        groups.setdefault(row.unknown or row.category, []).append(Path(row.path).read_bytes())
    assert sorted(contents) == sorted(map(sorted, groups.values()))
    assert snapshot(tmp_path / "in") == before

    ncenet.predict(grown, week, tmp_path / "out.csv")
    assert not any(cell.startswith(tuple("=+-@")) for row in table(tmp_path / "out.csv") for cell in row.values())
    assert {from_cell(row["category"]) for row in table(tmp_path / "out.csv")} == set(HOSTILE)


def test_guarding_a_cell_can_be_reversed():
    random = np.random.default_rng(0)
    for text in ("".join(random.choice(list("'=+-@ a\t1"), 3)) for _ in range(500)):
        assert from_cell(to_cell(text)) == text
        assert to_cell(text).lstrip()[:1] not in tuple("=+-@")


ROWS = [("é/a, b.png", "Café"), ("c.JPG", "7")]


@pytest.fixture
def labels(tmp_path):
    (tmp_path / "é").mkdir()
    for name, _ in ROWS:
        (tmp_path / name).write_bytes(b"x")
    return tmp_path / "labels.csv"


def read(path):
    samples = [sample for sample in read_source(path) if sample.content == b"x"]
    return [(Path(sample.origin).relative_to(path.parent).as_posix(), sample.label[1]) for sample in samples]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        'path,label\n"é/a, b.png",Café\nc.JPG,7\n',
        "sep=;\r\nMy photos;;\r\n;;\r\nLABEL;Notes;File Name\r\nCafé;x;é\\a, b.png\r\n;;\r\n 7 ;;c.JPG\r\n",
        "\timage_path\tClass\r0\té/a, b.png\tCafé\r1\tc.JPG\t7",
        'Datei,Klasse\n"é/a, b.png", Café\nc.JPG,7\nabsent.png,7\n',
        "é/a, b.png;Café\nc.JPG;7",
        'Cover,cover.jpg\npath,label,notes\n"é/a, b.png",Café,blurry; see 1.png\nc.JPG,7,\n',
        'path,label\n"é/a, b.png",Café\nno-label.png,\npath,label\nc.JPG,7\nTotal\n',
    ],
)
def test_a_table_as_people_save_it(labels, text, encoding):
    labels.write_bytes(text.encode(encoding))
    assert read(labels) == ROWS


@pytest.mark.parametrize("label", ["猫", "β"])
def test_utf_8_is_never_taken_for_another_encoding(labels, label):
    labels.write_bytes(f"path,label\nc.JPG,{label}\n".encode())
    assert read(labels) == [("c.JPG", label)]


def test_nothing_hides_an_image(tmp_path):
    (tmp_path / "project/tensorboard").mkdir(parents=True)
    picture(0, 0).save(tmp_path / "project/bare", "PNG")
    with tarfile.open(tmp_path / "old.tar", "w") as tar:
        tar.add(tmp_path / "project/bare", "a.png")
    origins = [sample.origin for sample in read_unlabelled(tmp_path)]
    assert origins == [f"{tmp_path}/old.tar:a.png", f"{tmp_path}/project/bare"]


def test_an_export_with_our_output_in_it_can_be_fitted(grown, week, usual, tmp_path, monkeypatch):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    monkeypatch.chdir(folder)
    ncenet.export(grown, week, ".")
    ncenet.predict(grown, week, "results/out.csv")
    Path("_unknown").mkdir(exist_ok=True)
    Path("new-6").rename(os.fsdecode(b"\xe7"))
    fitted = [category.name for category in ncenet.fit(Path.cwd(), "run", overrides=usual)]
    assert fitted == [*(f"class {label}" for label in range(6)), "new-7", "\\xe7"]


def test_a_workbook(labels):
    book = openpyxl.Workbook()
    sheet = book.create_sheet()
    for row in (["Photos"], [], ["Path", "Label"], ROWS[0], [ROWS[1][0], 7]):
        sheet.append(row)
    book.save(labels.with_suffix(".xlsx"))
    assert read(labels.with_suffix(".xlsx")) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label,class\nc.JPG,a,b", "columns 'label' and 'class'"),
        ("a,b,c\nc.JPG,1,2", "needs a header row"),
        ("photo,species,notes\nc.JPG,a,b\nd.png,a,", "needs a header row"),
        ("path,label\nelsewhere/c.JPG,a", "start at the table's own folder"),
        ("", "needs a header row"),
        ("path,label\nc.JPG,Cat\nd.png,cat", "row 3: the labels 'Cat' and 'cat'"),
        ("path,label\nc.JPG,cat, tabby", "row 2 has too many cells"),
        ('path,label\nc.JPG,"cat\nd.png,cat\n', "line break"),
    ],
)
def test_an_ambiguous_table_is_refused(labels, text, message):
    labels.write_text(text)
    with pytest.raises(NcenetError, match=message):
        read(labels)


def test_a_table_fits_what_its_folders_fit(fitted, usual, tmp_path):
    rows = [(f"{label}-{index}.png", label, index) for index in range(10) for label in range(6)]
    for name, label, index in rows:
        picture(label, index).save(tmp_path / name)
    (tmp_path / "t.csv").write_text("path,label\n" + "".join(f"{name},class {label}\n" for name, label, _ in rows))
    ncenet.fit(tmp_path / "t.csv", tmp_path / "run", overrides=usual)
    for name in ("model", "catalogue"):
        path = f"sessions/0/{name}.safetensors"
        assert (tmp_path / "run" / path).read_bytes() == (fitted / path).read_bytes()
