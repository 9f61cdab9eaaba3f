"""Which runs see the whole displayed picture, and which keep the centre crop of the stored pixels."""

import json

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import ncenet
from ncenet.runs.store import RunStore
from tests.support import class_folders, picture, protocol_file


def preprocessing(run):
    backbone = RunStore(run).metadata().config.backbone
    return backbone.frame, backbone.pixels


@pytest.fixture
def awkward(tmp_path):
    """Each class as 12-bit data, and at one end of a 3:1 frame."""
    (folder := tmp_path / "awkward").mkdir()
    for label in range(6):
        image, strip = picture(label, 700), Image.new("RGB", (60, 20), "grey")
        (folder / f"{label}-deep.png").write_bytes(imagecodecs.png_encode(16 * np.asarray(image).astype(np.uint16)))
        strip.paste(image)
        strip.save(folder / f"{label}-strip.png")
    return folder


def test_a_new_run_names_what_a_person_sees(fitted, awkward):
    assert [row.category_id for row in ncenet.predict(fitted, awkward).rows] == np.arange(6).repeat(2).tolist()


def test_a_run_from_0_5_keeps_its_preprocessing(tiny, awkward, tmp_path):
    labelled, run = class_folders(tmp_path / "labelled", 6, 10), tmp_path / "run"
    ncenet.fit(labelled, run, overrides=tiny | {"backbone.frame": "centre", "backbone.pixels": "stored"})
    before, record = ncenet.predict(run, awkward).rows, json.loads((run / "run.json").read_text())
    assert len({row[1:] for row in before[1::2]}) == 1  # The centre of every strip is grey.
    del record["config"]["backbone"]["frame"], record["config"]["backbone"]["pixels"]
    (run / "run.json").write_text(json.dumps(record | {"format": 2}))
    ncenet.fit(labelled, run, overrides=tiny)
    assert ncenet.predict(run, awkward).rows == before


def test_paper_and_benchmarks_keep_theirs(reference, tiny, tmp_path):
    ncenet.fit(class_folders(tmp_path / "labelled", 2, 10), tmp_path / "run", "paper", tiny | {"base.epochs": 0})
    assert preprocessing(reference) == preprocessing(tmp_path / "run") == ("centre", "stored")


def test_a_benchmark_of_deep_images_is_not_trained_on_darkness(tiny, tmp_path):
    for path in class_folders(tmp_path / "source").rglob("*.png"):
        path.write_bytes(imagecodecs.png_encode(np.asarray(Image.open(path)).astype(np.uint16)))
    ncenet.prepare(tmp_path / "source", tmp_path / "data", protocol_file(tmp_path))
    results = ncenet.train(tmp_path / "data", tmp_path / "run", overrides=tiny, last_session=0)
    assert preprocessing(tmp_path / "run") == ("centre", "displayed")
    assert results["sessions"][0]["classifier"]["all"] > 90
