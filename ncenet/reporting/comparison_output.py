"""Write a comparison of runs as a Markdown, CSV or LaTeX table, or as a plot."""

import io
import re
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from tabulate import LATEX_ESCAPE_RULES, tabulate

from ncenet import outputs
from ncenet.errors import NcenetError
from ncenet.reporting.comparison import Row, Score

FORMATS = {".md": "markdown", ".csv": "csv", ".tex": "latex"}
PLOT_SUFFIXES = (".png", ".pdf", ".svg")
MARK = "ncenet compare"  # It identifies a file as this command's output, which a later comparison may replace.
PREFIXES = {"markdown": f"<!-- {MARK} -->\n\n", "csv": outputs.COMPARISON, "latex": f"% {MARK}\n"}
LATEX_ESCAPES = str.maketrans(LATEX_ESCAPE_RULES | {"|": r"\textbar{}"})  # LaTeX prints a bare | as a dash.


def table(rows: Sequence[Row], form: str) -> str:
    """Return the table as text. `form` is "markdown", "csv" or "latex"."""
    if form == "markdown":
        return _markdown(rows)
    if form == "latex":
        return _latex(rows)
    if form == "csv":
        return outputs.csv_text(*_csv_rows(rows))
    raise NcenetError(f"There is no format '{form}'. Choose among {', '.join(FORMATS.values())}.")


def check_target(path: Path) -> None:
    """Check that `path` has a known suffix, and that writing to it would replace none of the user's work."""
    suffix = path.suffix.lower()
    if suffix in FORMATS:
        outputs.check_replaceable(path, PREFIXES[FORMATS[suffix]])
    elif suffix in PLOT_SUFFIXES:
        outputs.check_replaceable(path, MARK, anywhere=True)
    else:
        raise NcenetError(f"{path} must end in one of {', '.join([*FORMATS, *PLOT_SUFFIXES])}.")


def write(rows: Sequence[Row], path: Path) -> None:
    """Write a table or a plot, in the format that the suffix of `path` names."""
    form = FORMATS.get(path.suffix.lower())
    if form == "csv":
        outputs.write_csv(path, *_csv_rows(rows))
    elif form:
        outputs.write_output(path, (PREFIXES[form] + table(rows, form)).encode())
    else:
        outputs.write_output(path, _plot(rows, path.suffix[1:].lower()))


def _tabulate(rows: Sequence[Row], style: str, escape: Callable[[str], str], plus_minus: str) -> str:
    """Lay the rows out in one of tabulate's styles. Names and settings stay text, even if they look like numbers."""

    def score_text(score: Score | None) -> str:
        if score is None:
            return "-"
        return f"{score.mean:.1f}" + ("" if score.deviation is None else f" {plus_minus} {score.deviation:.1f}")

    header = [escape(text) for text in ("Method", "Count", *rows[0].settings, "Runs", *rows[0].scores)]
    body = []
    for row in rows:
        texts = (" ".join(text.split()) for text in (row.method, row.count, *row.settings.values()))
        body.append([*map(escape, texts), str(len(row.runs)), *map(score_text, row.scores.values())])
    alignment = ["left"] * (2 + len(rows[0].settings)) + ["right"] * (1 + len(rows[0].scores))
    return tabulate(body, header, style, disable_numparse=True, colalign=alignment) + "\n"


def _markdown(rows: Sequence[Row]) -> str:
    def escape(text: str) -> str:
        """Escape Markdown's markup, which tabulate does not do. An underscore inside a word is not markup."""
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    return _tabulate(rows, "pipe", escape, "±")


def _latex(rows: Sequence[Row]) -> str:
    def escape(text: str) -> str:
        r"""Escape LaTeX's markup. The \\ that ends the line before would take a leading [ or * as its argument."""
        return ("{}" if text.startswith(("[", "*")) else "") + text.translate(LATEX_ESCAPES)

    padded = _tabulate(rows, "latex_raw", escape, r"$\pm$")  # The "latex" style would escape the $\pm$ too.
    return "".join(" ".join(line.split()) + "\n" for line in padded.splitlines())


def _csv_rows(rows: Sequence[Row]) -> tuple[str, list[list[object]]]:
    """Return the CSV header and rows. Each score has one column for its mean and one for its standard deviation."""
    names = [
        re.sub(r"\W+", "_", heading.lower().replace("k-m", "km").replace("*", " separate"))
        for heading in rows[0].scores
    ]
    header = [outputs.COMPARISON, *rows[0].settings, *(f"{name}_{part}" for name in names for part in ("mean", "sd"))]
    lines: list[list[object]] = []
    for row in rows:
        numbers = (value and round(value, 4) for score in row.scores.values() for value in score or (None, None))
        lines.append([row.method, row.count, len(row.runs), *row.settings.values(), *numbers])
    return ",".join(header), lines


def _plot(rows: Sequence[Row], form: str) -> bytes:
    """Plot each accuracy against the session in a panel of its own, with error bars of one standard deviation."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    headings = [name for name in rows[0].scores if name != "Categories"]
    columns = 4 if "New-N" in headings else 3
    panel_rows = -(-len(headings) // columns)
    figure = Figure(figsize=(3.4 * columns, 2.8 * panel_rows + 0.25 * len(rows)), dpi=150, layout="constrained")
    handles: dict[int, Any] = {}
    for position, heading in enumerate(headings, 1):
        axes = figure.add_subplot(panel_rows, columns, position, title=heading, xlabel="Session", ylabel="Percent")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        for number, (row, marker) in enumerate(zip(rows, cycle("os^Dv<>"))):
            curve = row.curves[heading]
            means, bars = [one.mean for one in curve.values()], [one.deviation or 0 for one in curve.values()]
            handles[number] = axes.errorbar(list(curve), means, bars, color=f"C{number}", marker=marker, markersize=4)
    labels = [row.label.replace("$", r"\$") for row in rows]
    figure.legend(
        handles.values(), labels, loc="outside lower center", frameon=False, ncols=1 + 2 * (max(map(len, labels)) < 32)
    )
    buffer = io.BytesIO()
    figure.savefig(buffer, format=form, metadata={"Creator": MARK})
    return buffer.getvalue()
