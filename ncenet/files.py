"""Helpers for paths and files: atomic writes, folder locks, and the rules for hidden files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ncenet.errors import NcenetError

LOCK = ".lock"
LITTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", ".ds_store"}
# Matches the folders in which a NAS, Windows or Lightroom keeps thumbnails, deleted files and snapshots.
SYSTEM_FOLDER = re.compile(
    r"@(eadir|__thumb|recycle|recently-snapshot|sharebin|tmp|transcode)|#(recycle|snapshot)|~snapshot|\$recycle\.bin"
    r"|recycler|system volume information|network trash folder|lost\+found|.*\.lrdata",
    re.IGNORECASE,
)


def user_path(path: str | Path) -> Path:
    return Path(path).expanduser()


def is_url(source: str | Path) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def public_name(source: str | Path) -> str:
    """Return a name that is safe to show: a path as it is, or a URL without its credentials and query string."""
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", str(source)) if is_url(source) else str(source)


def full_name(source: str | Path) -> str:
    """Return the name that a run folder records for a source: its absolute path, or its URL without secrets."""
    return public_name(source) if is_url(source) else str(user_path(source).resolve())


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write, such as on a full disk, into an NcenetError that names `path`."""
    try:
        yield
    except OSError as error:
        raise NcenetError(
            f"Cannot write {path}: {error.strerror or error}. "
            "What was saved before is intact: fix that and run the same command again."
        ) from error


def unpublished(path: Path) -> Path:
    """Return the temporary path that is written first and then renamed to `path`."""
    return path.with_name(f".{path.name}.partial")


def publish(path: Path, content: bytes) -> None:
    """Write `path` atomically, by renaming a temporary file. The caller must hold the folder's lock."""
    partial = unpublished(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.unlink(missing_ok=True)  # A leftover file could be a link, and writing would follow it.
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create `folder` and lock it against other writers. The lock is released even if the process is killed."""
    lock = FileLock(folder / LOCK, timeout=0)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise NcenetError(f"Another job is writing {folder}. Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        lock.release()


def is_litter(name: str) -> bool:
    """Return whether `name` is a file manager's metadata, such as .DS_Store, which is never a user's image."""
    return name.lower() in LITTER or name.startswith("._")


def why_hidden(name: str) -> str:
    """Return the reason that a file or folder of this name counts as hidden, or "" if it does not."""
    if SYSTEM_FOLDER.fullmatch(name):
        return "a system's own folder of thumbnails, snapshots or deleted files"
    return "hidden" if name.startswith(".") else ""


def visible(folder: Path) -> list[Path]:
    """Return a folder's entries in name order, without hidden ones and file managers' metadata."""
    entries = (path for path in folder.iterdir() if not is_litter(path.name) and not why_hidden(path.name))
    return sorted(entries, key=lambda path: path.name)


def occupied(folder: Path) -> bool:
    """Return whether `folder` is an existing file, or a folder with visible entries."""
    return folder.exists() and (not folder.is_dir() or bool(visible(folder)))
