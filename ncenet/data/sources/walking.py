"""Walking a folder to find the files to read, with a reason for each entry that is skipped."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ncenet.data.images import digest
from ncenet.data.manifest import STAGING, is_prepared
from ncenet.data.sources.names import annotations, is_image
from ncenet.data.sources.sample import Sample, from_file, origin_of, unused
from ncenet.files import is_litter, visible, why_hidden
from ncenet.outputs import EXPORT_MARK, RUN_RECORD, is_output


class Entry(NamedTuple):
    path: Path
    reason: str = ""  # Why the entry is skipped, or "" if it is not.

    def sample(self, label: str = "", test: bool = False, root: Path | None = None) -> Sample:
        if self.reason:
            return unused(origin_of(self.path, root), self.reason)
        return from_file(self.path, label, test, root)


def entries(folder: Path) -> list[Entry]:
    """List a folder in name order, leaving out file managers' metadata and ncenet's own tables and reports."""
    paths = {path.name: path for path in folder.iterdir() if not is_litter(path.name)}
    annotation_reasons, found = annotations(paths), []
    for name, path in sorted(paths.items()):
        if is_image(name) and not path.is_dir():
            found.append(Entry(path, why_hidden(name) or annotation_reasons.get(name, "")))
        elif path.is_dir():
            found.append(Entry(path, why_hidden(name) or describe_output(path)))
        elif not why_hidden(name) and not describe_output(path):
            found.append(Entry(path))
    return found


def subfolders(folder: Path) -> list[Path]:
    paths = visible(folder) if _can_list(folder) else []
    return [path for path in paths if path.is_dir() and not describe_output(path)]


def walk(folder: Path, into_exports: bool = False, parents: frozenset[Path] | None = None) -> Iterator[Entry]:
    """Yield every file at any depth. Symbolic links are followed unless they form a loop.

    With `into_exports`, folders from `ncenet export` are searched too, for the images that a user has added to them.
    """
    parents = frozenset(folder.resolve().parents) if parents is None else parents
    if folder.resolve() in parents:
        return
    parents |= {folder.resolve()}
    for entry in entries(folder):
        if not entry.reason:
            yield from walk(entry.path, into_exports, parents) if _can_list(entry.path) else [entry]
        elif into_exports and not why_hidden(entry.path.name) and (copies := _exported_digests(entry.path)):
            for inner in walk(entry.path, into_exports, parents):
                content = inner.sample().content
                copy = isinstance(content, bytes) and digest(content).hex() in copies
                yield Entry(inner.path, "a copy that `ncenet export` made") if copy else inner
        else:
            yield entry


def files_under(folder: Path) -> Iterator[Path]:
    return (entry.path for entry in walk(folder) if not entry.reason)


def has_images(folder: Path) -> bool:
    return any(is_image(path.name) for path in files_under(folder))


def describe_output(path: Path) -> str:
    """Say which kind of ncenet output `path` is, or return "" if it is not one."""
    if not path.is_dir():
        return "a table or a report" if not is_image(path.name) and path.is_file() and is_output(path) else ""
    if not os.access(path, os.X_OK):
        return ""
    if is_prepared(path) or (path / STAGING).exists():
        return "a folder from `ncenet prepare`"
    if (path / RUN_RECORD).exists() and (path / "config.yaml").exists():
        return "a run folder"
    return "a folder from `ncenet export`: to use it, give it as the source" if (path / EXPORT_MARK).exists() else ""


def _can_list(path: Path) -> bool:
    return path.is_dir() and os.access(path, os.R_OK | os.X_OK)


def _exported_digests(folder: Path) -> set[str]:
    """Return the digests of the images that `ncenet export` wrote to `folder`."""
    mark = folder / EXPORT_MARK
    return set(mark.read_text(errors="replace").split()) if _can_list(folder) and mark.is_file() else set()
