"""Reading the unpacked Tiny-ImageNet download. Its test/ has no labels, so val/ is the test set."""

import re
from collections.abc import Iterator
from pathlib import Path

from ncenet.data.sources.sample import Sample, from_file
from ncenet.data.sources.walking import files_under, subfolders
from ncenet.errors import NcenetError

ANNOTATIONS = "val/val_annotations.txt"


def matches(root: Path) -> bool:
    return (root / "val" / "images").is_dir() and any(root.glob("train/*/*_boxes.txt"))


def read(root: Path) -> Iterator[Sample]:
    classes = subfolders(root / "train")
    labels = _annotations(root / ANNOTATIONS, {folder.name.lower(): folder.name for folder in classes})
    images = {path.name.lower(): path for path in files_under(root / "val" / "images")}
    if missing := sorted(images.keys() - labels.keys()):
        raise NcenetError(f"{root / ANNOTATIONS} has no row with a known class for {images[missing[0]].name}.")
    for folder in classes:
        for path in files_under(folder / "images"):
            yield from_file(path, folder.name, False, root)
    for name in sorted(labels):
        yield from_file(images.get(name, root / "val" / "images" / name), labels[name], True, root)


def _annotations(path: Path, classes: dict[str, str]) -> dict[str, str]:
    """Map each validation file's name to its class. Rows that name no class, such as a header, are skipped."""
    labels: dict[str, str] = {}
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").lower().splitlines(), 1):
        name, wnid, *_ = [*re.findall(r'[^\s,;|"]+', line), "", ""]
        if wnid in classes and labels.setdefault(name, classes[wnid]) != classes[wnid]:
            raise NcenetError(f"{path}, line {number}: {name} is given a second class.")
    return labels
