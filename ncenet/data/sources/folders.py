"""ROOT/CLASS/image, or the same under ROOT/train and ROOT/test."""

from collections.abc import Iterator
from pathlib import Path

from ncenet.data.manifest import STAGING, is_prepared
from ncenet.data.sources.sample import TEST_NAMES, TRAIN_NAMES, Sample, from_file
from ncenet.errors import NcenetError
from ncenet.files import visible
from ncenet.outputs import EXPORT_MARK
from ncenet.progress import note


def read(root: Path) -> Iterator[Sample]:
    for part, test in _parts(root):
        classes = subfolders(part)
        if not classes:
            raise NcenetError(f"{part} has no class folders. Put the images of each class in a folder of its own.")
        for folder in classes:
            paths = list(files_under(folder))
            if not paths:  # Passing over it would move every later class into another session.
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
            if not path.is_dir():
                yield path
            elif not _ours(path):
                yield from files_under(path, parents | {folder.resolve()})


def _ours(folder: Path) -> bool:
    """Prepared data, a run folder or an export that lies inside the source."""
    return is_prepared(folder) or any((folder / mark).exists() for mark in (STAGING, "tensorboard", EXPORT_MARK))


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
