"""Reading a table of paths and labels, from a text file or a spreadsheet workbook."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from bs4 import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

from ncenet.data.sources.corrections import Answer, unconfirmed
from ncenet.data.sources.names import is_image
from ncenet.data.sources.sample import Sample, from_file, unused
from ncenet.errors import NcenetError, brief
from ncenet.outputs import from_cell, path_from_text

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS)
MAX_BYTES = 256 * 2**20
HEADER_ROWS = 100  # The header is looked for in this many rows.
PATH = re.compile(r"((image|img)?(file)?path|(image|img)?file(name)?|image(name)?)s?")
LABEL = re.compile(r"(label|class|category)(name)?s?")
UNCONFIRMED = "marked unknown and not corrected: change its category, or confirm it by setting unknown to False"
Rows = list[list[str]]


def read(table: Path) -> Iterator[Sample]:
    """Yield a sample for each row. Paths are relative to the table's folder."""
    rows, start, columns = _parse(table)
    header = [_word(cell) for cell in rows[start - 1]] if start else None
    width = max(len(rows[max(0, start - 1)]), max(columns) + 1)
    spellings: dict[str, str] = {}
    entries, answers, answer_columns = [], [], _answer_columns(header or [], columns[1])
    for number, row in enumerate(rows[start:], start + 1):
        name, label = _cell(row, columns[0]), unicodedata.normalize("NFC", _cell(row, columns[1]))
        if not (name or label) or (header and [_word(cell) for cell in row] == header):
            continue
        if any(row[width:]):
            raise NcenetError(f"{table}, row {number} has too many cells. Quote any name that has the separator in it.")
        if re.search(r"[\x00-\x1f]", label):
            raise NcenetError(f"{table}, row {number} has a line break or a control code in its label {label[:40]!r}.")
        if (first := spellings.setdefault(label.casefold(), label)) != label:
            raise NcenetError(
                f"{table}, row {number}: the labels '{first}' and '{label}' differ only in letter case. "
                "Spell them alike if they are one class, and apart if not."
            )
        entries.append((number, name, label))
        answers.append(Answer(label, *(_cell(row, column) for column in answer_columns)))
    paths = [_locate(table.parent, name) for _, name, _ in entries]
    if paths and not any(map(os.path.isfile, paths)):
        raise NcenetError(f"No file in {table} exists, such as {paths[0]}. Paths start at the table's own folder.")
    for path, (number, name, label), guess in zip(paths, entries, unconfirmed(answers), strict=True):
        if name and label:
            yield unused(path.as_posix(), UNCONFIRMED) if guess else from_file(path, label)
        else:
            yield unused(name or f"{table}, row {number}", f"row {number} has no {'label' if name else 'path'}")


def _cell(row: list[str], column: int | None) -> str:
    return from_cell(row[column]) if column is not None and column < len(row) else ""


def _answer_columns(header: list[str], label: int) -> list[int | None]:
    """Return the columns of an `Answer`'s other fields, or Nones if `predict` did not write the label column."""
    predicted = header[label : label + 1] == ["category"] or header[label + 1 : label + 2] == ["confidence"]
    return [header.index(word) if predicted and word in header else None for word in map(_word, Answer._fields[1:])]


def _locate(folder: Path, name: str) -> Path:
    """Find the file that a cell names. Accents can be encoded in two ways, so both Unicode forms are tried."""
    path = path_from_text(name)
    spellings = (folder / one for one in (path, name, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))))
    return next(filter(os.path.isfile, spellings), folder / path)


def _parse(table: Path) -> tuple[Rows, int, tuple[int, int]]:
    """Return the rows, the index of the first data row, and the columns of the path and the label."""
    if table.stat().st_size > MAX_BYTES:
        raise NcenetError(f"{table} is over {MAX_BYTES // 2**20} MB, too large for a table of labels.")
    for find in (_columns_from_header, _columns_from_content):
        for rows in _candidate_rows(table):
            if found := find(table, rows):
                return rows, *found
    raise NcenetError(f"{table} needs a header row with the columns 'path' and 'label'.")


def _columns_from_header(table: Path, rows: Rows) -> tuple[int, tuple[int, int]] | None:
    for number, row in enumerate(rows[:HEADER_ROWS]):
        paths, labels = ([at for at, cell in enumerate(row) if kind.fullmatch(_word(cell))] for kind in (PATH, LABEL))
        if paths and labels:
            for found in (paths, labels):
                if len(found) > 1:
                    names = " and ".join(f"'{row[at]}'" for at in found)
                    raise NcenetError(f"{table} has the columns {names}. Rename the one that is not meant.")
            return number + 1, (paths[0], labels[0])
    return None


def _columns_from_content(table: Path, rows: Rows) -> tuple[int, tuple[int, int]] | None:
    """Find the first row that names a file. From that row on, exactly one other column may be filled: the label."""
    for number, row in enumerate(rows[:HEADER_ROWS]):
        if files := [at for at, cell in enumerate(row) if _names_a_file(table, cell)]:
            others = {at for later in rows[number:] for at, cell in enumerate(later) if cell} - {files[0]}
            return (
                (number, (files[0], others.pop()))
                if len(others) == len(files) == 1 and sum(map(bool, row)) == 2
                else None
            )
    return None


def _names_a_file(table: Path, cell: str) -> bool:
    # Path.is_file would raise on a cell that is too long for a file name, such as a title.
    return is_image(cell) or os.path.isfile(table.parent / cell)  # noqa: PTH113


def _candidate_rows(table: Path) -> Iterator[Rows]:
    """Yield each way to read the table: a workbook's sheets, or a text file split at each possible separator."""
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
    text = UnicodeDammit(table.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    for separator in "\t,;|":
        lines = io.StringIO(text, newline="")
        try:
            yield [list(map(_text, row)) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
        except csv.Error as error:
            raise NcenetError(f"{table} is not a readable table: {brief(error)}") from error


def _text(cell: object) -> str:
    """Return a cell as text. A workbook stores the label 7 as 7.0, so whole floats lose their decimal point."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).rstrip("\0").strip()


def _word(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())
