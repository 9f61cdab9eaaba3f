"""ROOT/CLASS/image, or the same under ROOT/train and ROOT/test."""

import os
from collections.abc import Iterator
from pathlib import Path

from ncenet.data.manifest import STAGING, is_prepared
from ncenet.data.sources.sample import TEST_NAMES, TRAIN_NAMES, Sample, from_file, is_image
from ncenet.errors import NcenetError
from ncenet.files import visible
from ncenet.outputs import EXPORT_MARK, EXPORT_UNKNOWN, RUN_RECORD, is_output
from ncenet.progress import note


def read(root: Path) -> Iterator[Sample]:
    for part, test in _parts(root):
        classes = subfolders(part)
        if not classes:
            raise NcenetError(f"{part} has no class folders. Put the images of each class in a folder of its own.")
        if loose := [path for path in visible(part) if is_image(path) and path.is_file()]:
            note(f"Not used: {len(loose)} image(s) outside the class folders, such as {loose[0]}.")
        for folder in classes:
            if folder.name == EXPORT_UNKNOWN and (part / EXPORT_MARK).exists():
                continue
            paths = list(files_under(folder))
            if not paths and not any(_ours(path) for path in visible(folder)):
                # Passing over it would move every later class into another session.
                raise NcenetError(f"The class folder {folder} is empty. Fill it, or remove it.")
            for path in paths:
                yield from_file(path, folder.name, test, root)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir() and not _ours(path)]


def files_under(folder: Path, parents: frozenset[Path] | None = None) -> Iterator[Path]:
    """Every file at any depth, through links but not around their loops."""
    parents = frozenset(folder.resolve().parents) if parents is None else parents
    if folder.resolve() not in parents:
        for path in visible(folder):
            if _ours(path):
                continue
            if path.is_dir() and os.access(path, os.R_OK | os.X_OK):
                yield from files_under(path, parents | {folder.resolve()})
            else:
                yield path


def _ours(path: Path) -> bool:
    """Prepared data, a run folder, an export, a table or a report that lies inside the source."""
    if not path.is_dir():
        return not is_image(path) and path.is_file() and is_output(path)
    marks = [STAGING], [EXPORT_MARK], [RUN_RECORD, "config.yaml"]
    return os.access(path, os.X_OK) and (
        is_prepared(path) or any(all((path / name).exists() for name in mark) for mark in marks)
    )


def _parts(root: Path) -> list[tuple[Path, bool]]:
    folders = {path.name.lower(): path for path in subfolders(root)}
    train = next((folders[name] for name in TRAIN_NAMES if name in folders), None)
    tests = [folders[name] for name in TEST_NAMES if name in folders]
    # Among other classes, "train" is the vehicle, as in CIFAR-100.
    if train is None or not subfolders(train) or (len(folders) > 1 and not tests):
        return [(root, False)]
    test = next((folder for folder in tests if subfolders(folder)), None)
    if unused := [path.name for path in folders.values() if path not in (train, test)]:
        note(f"Not used in {root}: {', '.join(unused)}.")
    return [(train, False), (test, True)] if test else [(train, False)]
