"""Writing tables and reports for users, so that names stay text and a user's edits are never overwritten."""

import csv
import hashlib
import io
import itertools
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote_to_bytes

from ncenet.errors import NcenetError
from ncenet.files import publish, writing
from ncenet.progress import note
from ncenet.runtime.first_rank import on_first_rank

# How each kind of file starts.
PREDICTIONS = "path,category,confidence,runner_up,runner_up_confidence,unknown,category_id"
PREDICTIONS_JSON = '[\n {"path": '
SKIPPED = "skipped_path,reason"
COMPARISON = "method,count,runs"
REPORT = "<!DOCTYPE html><!-- ncenet report -->"
EXPORT_MARK, EXPORT_UNKNOWN = ".ncenet-export", "_unknown"
RUN_RECORD, SKIPPED_FILE = "run.json", "skipped.csv"
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def to_cell(text: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return "'" + text if FORMULA.match(text) else text


def from_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text[1:]) else text


def path_to_text(path: str) -> str:
    """Return a path for a UTF-8 table. A name that is not UTF-8 becomes a file:// URL."""
    return path if printable(path) == path else Path(path).absolute().as_uri()


def path_from_text(text: str) -> str:
    if text.startswith("file:///"):
        return os.fsdecode(unquote_to_bytes(text.removeprefix("file:///" if os.name == "nt" else "file://")))
    return text.replace("\\", "/")


def csv_text(header: str, rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header.split(","))
    writer.writerows([to_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def write_csv(path: Path, header: str, rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 with a byte order mark, without which Excel garbles accents."""
    write_output(path, csv_text(header, rows).encode("utf-8-sig", errors="backslashreplace"))


def skipped_beside(table: Path) -> Path:
    """Return the path of a table's list of skipped files. a.csv and a.json each have their own."""
    return table.with_name(f"{table.name if table.suffix.lower() == '.json' else table.stem}.{SKIPPED_FILE}")


@on_first_rank
def write_skipped(path: Path, skipped: Mapping[str, str]) -> None:
    """Write the list of skipped files. If there are none, remove an earlier list."""
    if skipped:
        write_csv(path, SKIPPED, ((printable(origin), reason) for origin, reason in skipped.items()))
    else:
        remove_output(path)
        _set_aside(path)


def write_output(path: Path, content: bytes) -> None:
    """Write a file that people may edit. A checksum beside it tells later commands whether they have."""
    if path.is_file() and not _is_as_written(path) and path.read_bytes() != content:
        _set_aside(path)
    with writing(path):
        _checksum_file(path).unlink(missing_ok=True)
    publish(path, content)
    publish(_checksum_file(path), hashlib.sha256(content).hexdigest().encode())


def remove_output(path: Path) -> None:
    """Delete a file from `write_output`, unless it may have been edited."""
    with writing(path):
        if _is_as_written(path):
            path.unlink()
        _checksum_file(path).unlink(missing_ok=True)


def is_output(path: Path, kinds: Sequence[str] = (PREDICTIONS, PREDICTIONS_JSON, SKIPPED, REPORT)) -> bool:
    """Return whether this file is one of our tables or reports."""
    try:
        with path.open("rb") as file:
            return file.read(256).removeprefix(BOM_UTF8).startswith(tuple(kind.encode() for kind in kinds))
    except OSError:
        return False


@on_first_rank
def check_replaceable(path: Path, kind: str, anywhere: bool = False) -> None:
    """Refuse to replace any file but our own unedited output, which has `kind` at its start, or `anywhere` in it."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if path.is_file() and _checksum_file(path).is_file() and not _is_as_written(path):
        raise NcenetError(f"{path} has been edited since ncenet wrote it. Choose another --out, or move that file.")
    if not (path.is_file() and (kind.encode() in path.read_bytes() if anywhere else is_output(path, [kind]))):
        raise NcenetError(f"{path} exists, and is not this command's own output. Choose another --out.")


def printable(name: str | Path) -> str:
    """Return a file's name as valid text, with undecodable bytes escaped."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _checksum_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _is_as_written(path: Path) -> bool:
    if not (path.is_file() and _checksum_file(path).is_file()):
        return False
    with path.open("rb") as file, _checksum_file(path).open("rb") as checksum:
        return hashlib.file_digest(file, "sha256").hexdigest().encode() == checksum.read(64)


def _set_aside(path: Path) -> None:
    if path.is_file() and path.stat().st_size:
        names = (path.with_stem(f"{path.stem}.kept-{number}") for number in itertools.count(1))
        with writing(path):
            kept = path.rename(next(name for name in names if not os.path.lexists(name)))
        note(f"{path} may have been edited, so it is kept as {kept.name}.")
