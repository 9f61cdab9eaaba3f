"""A table of paths and labels, as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook

from ncenet.data.images import SUFFIXES as IMAGE_SUFFIXES
from ncenet.data.sources.sample import Sample, from_file
from ncenet.errors import NcenetError, brief
from ncenet.outputs import from_cell

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS)
MAX_BYTES = 256 * 2**20
HEADER_ROWS = 100
PATH = re.compile(r"((image|img)?(file)?path|(image|img)?file(name)?|image(name)?)s?")
LABEL = re.compile(r"(label|class|category)(name)?s?")
Rows = list[list[str]]


def read(table: Path) -> Iterator[Sample]:
    """Paths start at the table's folder."""
    rows, start, columns = _parse(table)
    header = [_word(cell) for cell in rows[start - 1]] if start else None
    width = max(len(rows[max(0, start - 1)]), max(columns) + 1)
    spellings: dict[str, str] = {}
    entries = []
    for number, row in enumerate(rows[start:], start + 1):
        name, label = (from_cell(row[column]) if column < len(row) else "" for column in columns)
        if not (name or label) or (header and [_word(cell) for cell in row] == header):
            continue
        if any(row[width:]):
            raise NcenetError(f"{table}, row {number} has too many cells. Quote any name that has the separator in it.")
        if "\n" in label or "\r" in label:
            raise NcenetError(f"{table}, row {number} has a line break in its label. Is a closing quote missing?")
        if (first := spellings.setdefault(label.casefold(), label)) != label:
            raise NcenetError(
                f"{table}, row {number}: the labels '{first}' and '{label}' differ only in letter case. "
                "Spell them alike if they are one class, and apart if not."
            )
        entries.append((number, name, label))
    for number, name, label in entries:
        if name and label:
            yield from_file(table.parent / name.replace("\\", "/"), label)
        else:
            problem = OSError(f"row {number} has no {'label' if name else 'path'}")
            yield Sample(name or f"{table}, row {number}", (0, ""), False, problem)


def _parse(table: Path) -> tuple[Rows, int, tuple[int, int]]:
    """The rows, the first that holds an image, and the columns of the path and the label."""
    if table.stat().st_size > MAX_BYTES:
        raise NcenetError(f"{table} is over {MAX_BYTES // 2**20} MB, too large for a table of labels.")
    for rows in _readings(table):
        for number, row in enumerate(rows[:HEADER_ROWS]):
            paths, labels = (
                [at for at, cell in enumerate(row) if kind.fullmatch(_word(cell))] for kind in (PATH, LABEL)
            )
            if paths and labels:
                for found in (paths, labels):
                    if len(found) > 1:
                        names = " and ".join(f"'{row[at]}'" for at in found)
                        raise NcenetError(f"{table} has the columns {names}. Rename the one that is not meant.")
                return rows, number + 1, (paths[0], labels[0])
            filled = sorted(
                (Path(cell).suffix.lower() not in IMAGE_SUFFIXES, at) for at, cell in enumerate(row) if cell
            )
            if [other for other, _ in filled] == [False, True]:  # No header that we know, but an image and a word.
                return rows, number, (filled[0][1], filled[1][1])
    raise NcenetError(f"{table} needs a header row with the columns 'path' and 'label'.")


def _readings(table: Path) -> Iterator[Rows]:
    """Each sheet of a workbook, or a text under each separator."""
    if table.suffix.lower() in WORKBOOKS:
        try:
            book = CalamineWorkbook.from_path(table)
            for sheet in book.sheet_names:
                yield [
                    list(map(_text, row))
                    for row in book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
                ]
        except CalamineError as error:
            raise NcenetError(f"{table} is not a readable workbook: {brief(error)}") from error
        return
    text = charset_normalizer.from_path(table, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    for separator in "\t;|,":
        lines = io.StringIO(str(text or ""), newline="")
        try:
            yield [list(map(_text, row)) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
        except csv.Error as error:
            raise NcenetError(f"{table} is not a readable table: {brief(error)}") from error


def _text(cell: object) -> str:
    """A workbook holds the label 7 as 7.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _word(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())
