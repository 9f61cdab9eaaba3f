"""Writing files so that a reader, or a restart, sees either all of one or none of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ncenet.errors import NcenetError

LOCK = ".lock"


def user_path(path: str | Path) -> Path:
    return Path(path).expanduser()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write, such as a full disk, into a message that names the place."""
    try:
        yield
    except OSError as error:
        raise NcenetError(
            f"Cannot write {path}: {error.strerror or error}. "
            "What was saved before is intact: fix that and run the same command again."
        ) from error


def unpublished(path: Path) -> Path:
    """Where `path` is written first."""
    return path.with_name(f".{path.name}.partial")


def publish(path: Path, content: bytes) -> None:
    """Replace `path` by rename. The caller holds the folder's lock."""
    partial = unpublished(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create `folder` and be its only writer. The lock ends with the process, however that ends."""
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


def visible(folder: Path) -> list[Path]:
    """A folder's entries in name order, without hidden files and the leavings of file managers."""
    litter = {"__macosx", "thumbs.db", "desktop.ini"}
    entries = (path for path in folder.iterdir() if not path.name.startswith(".") and path.name.lower() not in litter)
    return sorted(entries, key=lambda path: path.name)


def occupied(folder: Path) -> bool:
    """Whether writing into `folder` could clash with something that is already there."""
    return folder.exists() and (not folder.is_dir() or bool(visible(folder)))
