"""The files that commands write for users: how their text stays text, and how they are known again."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ncenet.errors import NcenetError
from ncenet.files import publish

PREDICTIONS = ("path", "category", "confidence", "runner_up", "runner_up_confidence", "unknown", "category_id")
SKIPPED = ("skipped_path", "reason")
REPORT = "<!DOCTYPE html><!-- ncenet report -->"
EXPORT_MARK = ".ncenet-export"
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def to_cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe makes it text."""
    return "'" + text if FORMULA.match(text) else text


def from_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text[1:]) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """With a byte order mark, without which Excel garbles accents."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows([to_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    publish(path, text.getvalue().encode("utf-8-sig", errors="backslashreplace"))


def skipped_beside(table: Path) -> Path:
    return table.with_suffix(".skipped.csv")


def write_skipped(path: Path, skipped: Mapping[str, str]) -> None:
    """With nothing to list, remove an earlier list."""
    if skipped:
        write_csv(path, SKIPPED, skipped.items())
    else:
        path.unlink(missing_ok=True)


def is_output(start: bytes) -> bool:
    """Whether a file that starts so is one of our tables or reports."""
    marks = (",".join(PREDICTIONS), ",".join(SKIPPED), REPORT)
    return start.removeprefix(b"\xef\xbb\xbf").startswith(tuple(mark.encode() for mark in marks))


def check_replaceable(path: Path) -> None:
    """A mistyped --out must not destroy an image or a table of labels."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(256)
        if not start or is_output(start):
            return
    if path.exists():
        raise NcenetError(f"{path} exists, and is not a table or report from ncenet. Choose another --out.")
