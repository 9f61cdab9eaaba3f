"""Every file in a folder is used or listed as skipped, and every layout is understood or refused."""

import itertools
import unicodedata

import pytest

import ncenet
from ncenet import NcenetError
from ncenet.data.collection import collect_labelled
from ncenet.data.images import Decoding
from ncenet.data.sources import read_source, read_unlabelled
from tests.support import encoded, picture, protocol_file


def make_folders(root, folders, count=1):
    numbers = itertools.count()
    for folder in folders.split():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            picture(0, next(numbers)).save(root / folder / f"{index}.png")
    return root


def classes_by_folder(samples):
    """Map each file's folder to its class, with a star added in the test set, or to None if the file is skipped."""
    return {
        one.origin.removesuffix("/0.png"): one.label[1] + "*" * one.test if isinstance(one.content, bytes) else None
        for one in samples
    }


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("seg_train/cat seg_train/ship seg_test/cat seg_test/ship", ["cat", "ship", "cat*", "ship*"]),
        ("s_train/s_train/cat s_train/s_train/ship s_test/s_test/cat s_pred/s_pred", ["cat", "ship", "cat*", None]),
        ("TrainImages/cat TrainImages/ship ValImages/ship", ["cat", "ship", "ship*"]),
        ("train/cat train/ship unlabeled", ["cat", "ship", None]),
        ("labelled/cat labelled/ship unlabelled/week-1 unlabelled/week-2", ["cat", "ship", None, None]),
        ("train/cat train/ship test", ["cat", "ship", None]),
        ("train/cat train/ship test/unknown val/cat", ["cat", "ship", None, "cat*"]),
        ("train/cat train/ship test/cat val/cat", ["cat", "ship", "cat*", None]),
        ("cat ship unsorted", ["cat", "ship", None]),
        ("bus train/steam", ["bus", "train"]),
        ("traindata/cat traindata/ship testdata seg_pred", ["cat", "ship", None, None]),
        ("cat/2023 cat/2024 ship/2023 ship/2024", ["cat", "cat", "ship", "ship"]),
        ("glass unsorted_waste _unknown unlabeled_images", ["glass", "unsorted_waste", None, None]),
        ("valid invalid", ["valid", "invalid"]),
        ("cat/tabby cat/black ship/ferry ship/black", ["cat", "cat", "ship", "ship"]),
        ("cat/train cat/test ship/train ship/test", ["cat", "cat", "ship", "ship"]),
    ],
)
def test_a_layout_is_understood(tmp_path, folders, expected):
    assert classes_by_folder(read_source(make_folders(tmp_path, folders))) == dict(
        zip(folders.split(), expected, strict=True)
    )


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("home/cat home/ship work/cat work/ship", "home and work hold folders with the same names"),
        ("2023/cat 2023/ship 2024/cat 2024/dog", "2023 looks like a batch"),
        ("known/cat known/ship new", "known looks like a training set"),
        ("car train/steam train/diesel speed_test", "lies beside car"),
        ("train/cat train/ship week-1", "train looks like a training set, and lies beside week-1"),
        ("train_images test_images", "test_images looks like a test set"),
        ("cat ship more/cat more/ship", "more holds folders with the names of those beside it"),
    ],
)
def test_an_ambiguous_layout_is_refused_until_the_user_marks_it(tmp_path, folders, cause):
    with pytest.raises(NcenetError, match=cause):
        list(read_source(make_folders(tmp_path, folders)))
    (tmp_path / ".ncenet-classes").touch()
    assert classes_by_folder(read_source(tmp_path)) == {folder: folder.partition("/")[0] for folder in folders.split()}


@pytest.mark.parametrize("more", ["", "test/cat"])
def test_a_class_that_is_only_in_val_is_refused(tmp_path, more):
    source = make_folders(tmp_path / "source", f"train/cat train/ship val/cat val/fox {more}", 5)
    with pytest.raises(NcenetError, match=r"'fox' has no usable image \(val/fox"):
        ncenet.fit(source, tmp_path / "run")
    with pytest.raises(NcenetError, match="'fox' has no"):
        ncenet.prepare(source, tmp_path / "data", protocol_file(tmp_path))


def test_files_beside_a_repeated_level_are_listed(tmp_path):
    found = classes_by_folder(read_source(make_folders(tmp_path, "train/images/cat train/images/ship train")))
    assert found == {"train/images/cat": "cat", "train/images/ship": "ship", "train": None}


def test_fit_lists_what_it_does_not_learn_from(tmp_path):
    make_folders(tmp_path, "train/cat train/ship test/cat train", 5)
    with collect_labelled(tmp_path, Decoding(32)) as images:
        assert sorted([*images.origins, *images.skipped]) == sorted(
            path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.png")
        )
        assert "test set" in images.skipped["test/cat/0.png"]


@pytest.mark.parametrize("name", ["@eaDir", "#recycle", "@Recycle", "$RECYCLE.BIN", ".@__thumb", "Previews.lrdata"])
def test_a_systems_own_folders_are_listed_and_not_read(tmp_path, name):
    make_folders(tmp_path, f"cat ship cat/{name}/0.jpg {name}/cat")
    assert classes_by_folder(read_source(tmp_path)) == {"cat": "cat", "ship": "ship", f"cat/{name}": None, name: None}
    assert sum(isinstance(sample.content, bytes) for sample in read_unlabelled(tmp_path)) == 2


def test_masks_are_listed_and_numbered_or_converted_images_are_used(tmp_path):
    used = ["a.1.jpg", "a.jpg", "a.png", "a_label.png", "b.black.jpg", "b.jpg", "d.mask.png", "c.rgb.jpg"]
    masks = ["a.mask.png", "a_mask.png", "c.depth.png", "b.flow.png"]
    for name in used + masks:
        (tmp_path / name).write_bytes(encoded(picture(0, 0)))
    found = classes_by_folder(read_unlabelled(tmp_path))
    assert found == {f"{tmp_path}/{name}": "" if name in used else None for name in used + masks}


def test_both_spellings_of_an_accent_are_one_class(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    make_folders(tmp_path, f"{composed} {decomposed}/{decomposed}")
    assert set(classes_by_folder(read_source(tmp_path)).values()) == {composed}
    rows = f"path,label\n{composed}/0.png,{composed}\n{decomposed}/{decomposed}/0.png,{decomposed}\n"
    (tmp_path / "labels.csv").write_text(rows)
    assert list(classes_by_folder(read_source(tmp_path / "labels.csv")).values()) == [composed] * 2
