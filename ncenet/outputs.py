"""The files that commands write for users: how their text stays text, and how they are known again."""

import csv
import io
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ncenet.errors import NcenetError
from ncenet.files import publish

# How each kind of file starts.
PREDICTIONS = "path,category,confidence,runner_up,runner_up_confidence,unknown,category_id"
SKIPPED = "skipped_path,reason"
COMPARISON = "method,count,runs"
REPORT = "<!DOCTYPE html><!-- ncenet report -->"
EXPORT_MARK, EXPORT_UNKNOWN = ".ncenet-export", "_unknown"
RUN_RECORD, SKIPPED_FILE = "run.json", "skipped.csv"
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def to_cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe makes it text."""
    return "'" + text if FORMULA.match(text) else text


def from_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text[1:]) else text


def csv_text(header: str, rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header.split(","))
    writer.writerows([to_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def write_csv(path: Path, header: str, rows: Iterable[Sequence[object]]) -> None:
    """With a byte order mark, without which Excel garbles accents."""
    publish(path, csv_text(header, rows).encode("utf-8-sig", errors="backslashreplace"))


def skipped_beside(table: Path) -> Path:
    return table.with_suffix(f".{SKIPPED_FILE}")


def write_skipped(path: Path, skipped: Mapping[str, str]) -> None:
    """With nothing to list, remove an earlier list."""
    if skipped:
        write_csv(path, SKIPPED, skipped.items())
    else:
        path.unlink(missing_ok=True)


def is_output(path: Path, kinds: Sequence[str] = (PREDICTIONS, SKIPPED, REPORT)) -> bool:
    """Whether this file is one of our tables or reports."""
    try:
        with path.open("rb") as file:
            return file.read(256).removeprefix(BOM_UTF8).startswith(tuple(kind.encode() for kind in kinds))
    except OSError:
        return False


def check_replaceable(path: Path, kind: str, anywhere: bool = False) -> None:
    """A mistyped --out must not destroy an image or a table of labels. A picture has its `kind` `anywhere` in it."""

    def ours() -> bool:
        return kind.encode() in path.read_bytes() if anywhere else is_output(path, [kind])

    if path.exists() and not (path.is_file() and (not path.stat().st_size or ours())):
        raise NcenetError(f"{path} exists, and is not this command's own output. Choose another --out.")


def printable(name: str | Path) -> str:
    """A file's name may hold bytes that are no text."""
    return os.fsencode(name).decode(errors="backslashreplace")
