"""Reading class folders: ROOT/CLASS/image, or the same under a train and a test folder. Other layouts are refused."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ncenet.data.sources.names import TEST_NAMES, TRAIN_NAMES
from ncenet.data.sources.sample import Sample, origin_of, unused
from ncenet.data.sources.walking import describe_output, entries, has_images, subfolders, walk
from ncenet.errors import NcenetError
from ncenet.files import visible
from ncenet.outputs import EXPORT_MARK, EXPORT_UNKNOWN

CLASSES_MARK = ".ncenet-classes"  # Users add this file to declare that the folders beside it are classes.
LABELLED_NAMES = (*TRAIN_NAMES, "trainval", "labelled", "labeled", "known")
UNLABELLED_NAMES = ("unlabelled", "unlabeled", "unsorted", "unclassified", "uncategorised", "uncategorized", "pred")
GENERIC_SUFFIX = re.compile(r"(data|set|images?|imgs?|photos?|files?)+$")  # As in traindata, unlabelled_images.
# Matches a date or a numbered batch. Such folders either subdivide one class or hold several classes each.
BATCH = re.compile(
    r"(19|20)\d\d([\W_]?\d\d){0,2}|(day|week|month|batch|cam|camera|session|run|part|trip|site|plate|video)[\W_]?\d+"
)
TRAIN, UNLABELLED = "train", "unlabelled"


def read(root: Path) -> Iterator[Sample]:
    parts = _parts(root)
    if not parts:
        yield from _classes(root, root, TRAIN)
        return
    test = next((name for name in TEST_NAMES if name in parts.values()), None)
    for entry in sorted(entries(root), key=lambda entry: parts.get(entry.path) != TRAIN):
        if (part := parts.get(entry.path)) in (None, UNLABELLED):
            yield from _left_out(entry.path, root, entry.reason or "outside the class folders", not entry.reason)
        else:
            inner = _unwrapped(entry.path)
            yield from _classes(inner, root, "test" if part == test else str(part))
            for path, reason in entries(entry.path) if inner != entry.path else []:
                if path != inner:
                    yield unused(origin_of(path, root), reason or "outside the class folders")


def _classes(folder: Path, root: Path, part: str) -> Iterator[Sample]:
    """Yield the samples in one part's class folders. Those of a part other than train or test are marked skipped."""
    classes = set(subfolders(folder))
    if not classes:
        raise NcenetError(f"{folder} has no class folders. Put the images of each class in a folder of its own.")
    if part == TRAIN and not _has_marker(folder):
        _check_classes(folder, sorted(classes))
    for path, reason in entries(folder):
        if path not in classes or _is_unlabelled(path):
            yield from _left_out(path, root, reason or "outside the class folders", not reason)
            continue
        found = list(walk(path))
        if all(entry.reason for entry in found) and not any(map(describe_output, visible(path))):
            # Skipping an empty class would move every later class into another session.
            raise NcenetError(f"The class folder {path} is empty. Fill it, or remove it.")
        for entry in found:
            if entry.reason or part in (TRAIN, "test"):
                yield entry.sample(path.name, part == "test", root)
            else:
                yield unused(origin_of(entry.path, root), "in neither the training set nor the test set", path.name)


def _left_out(path: Path, root: Path, reason: str, each_file: bool) -> Iterator[Sample]:
    for inner in (entry.path for entry in walk(path)) if each_file and path.is_dir() else [path]:
        yield unused(origin_of(inner, root), reason)


def _parts(root: Path) -> dict[Path, str]:
    """Map each top folder to its part: TRAIN, one of TEST_NAMES, or UNLABELLED. Return {} if they are classes."""
    if _has_marker(root):
        return {}
    named = {folder: _part(folder.name) for folder in subfolders(root)}
    trains = [folder for folder, part in named.items() if part == TRAIN and len(_class_names(folder)) > 1]
    tests = [folder for folder, part in named.items() if part in TEST_NAMES]
    if not trains:
        return {}
    classes = _class_names(trains[0])
    labelled = {folder: str(named[folder]) for folder in tests if _class_names(folder) & classes}
    has_tests = labelled or any(folder.name.lower() in TEST_NAMES for folder in tests)
    others = trains[1:] or [
        folder
        for folder, part in named.items()
        if not has_tests and folder != trains[0] and part in (None, TRAIN) and has_images(folder)
    ]
    if others:
        evidence = f"{trains[0].name} looks like a training set, and lies beside {others[0].name}"
        raise _ambiguous(root, evidence, trains[0])
    return dict.fromkeys(named, UNLABELLED) | labelled | {trains[0]: TRAIN}


def _check_classes(root: Path, folders: list[Path]) -> None:
    """Refuse folders that may be parts of a data set, or batches that each hold the same classes."""
    parts = {_part(folder.name) for folder in folders}
    for folder in folders:
        if folder.name.lower() in ("test", "val") or (_part(folder.name) in TEST_NAMES and TRAIN in parts):
            raise _ambiguous(root, f"{folder.name} looks like a test set, but no training set has class folders", None)
    inner = {
        folder: {name for name in _class_names(folder) if not (_part(name) or BATCH.fullmatch(name))}
        for folder in folders
    }
    top = {folder.name.casefold() for folder in folders}
    uses = Counter(name for names in inner.values() for name in names)
    for folder, names in inner.items():
        if len(names & top) > 1:
            raise _ambiguous(root, f"{folder.name} holds folders with the names of those beside it", folder)
        if len(names) > 1 and BATCH.fullmatch(folder.name.lower()):
            raise _ambiguous(root, f"{folder.name} looks like a batch that holds several classes", folder)
    alike = [
        folder for folder, names in inner.items() if sum(uses[name] > 1 for name in names) >= max(2, len(names) / 2)
    ]
    if len(alike) >= max(2, len(folders) / 2):
        raise _ambiguous(root, f"{alike[0].name} and {alike[1].name} hold folders with the same names", alike[0])


def _ambiguous(root: Path, evidence: str, inner: Path | None) -> NcenetError:
    advice = f"If those inside {inner} are, give that folder" if inner else "If not, give a folder of class folders"
    return NcenetError(
        f"It is not clear which folders in {root} are the classes: {evidence}. If the top ones are, put an empty file "
        f"called {CLASSES_MARK} beside them. {advice}, or a table of paths and labels."
    )


def _part(name: str) -> str | None:
    """Return the part of a data set that a folder name such as seg_train or TestImages stands for, if any."""
    words = _words(name)
    if words & set(UNLABELLED_NAMES):
        return UNLABELLED
    return TRAIN if words & set(LABELLED_NAMES) else next((word for word in TEST_NAMES if word in words), None)


def _words(name: str) -> set[str]:
    return {GENERIC_SUFFIX.sub("", word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)} - {""}


def _unwrapped(folder: Path) -> Path:
    """Return the folder that holds the classes. Archives often unpack as train/train/CLASS or train/images/CLASS."""
    inner = subfolders(folder)
    wrapped = len(inner) == 1 and inner[0].name.lower() in (folder.name.lower(), "images") and subfolders(inner[0])
    return inner[0] if wrapped else folder


def _class_names(folder: Path) -> set[str]:
    return {path.name.casefold() for path in subfolders(_unwrapped(folder))}


def _has_marker(folder: Path) -> bool:
    return (folder / CLASSES_MARK).exists() or (folder / EXPORT_MARK).exists()


def _is_unlabelled(folder: Path) -> bool:
    """Return whether a folder beside the classes holds unlabelled images. A name like unsorted_waste is a class."""
    if (folder.parent / CLASSES_MARK).exists():
        return False
    words = set() if _has_marker(folder.parent) else _words(folder.name)
    return folder.name == EXPORT_UNKNOWN or (len(words) == 1 and words <= set(UNLABELLED_NAMES) - {"pred"})
