"""A comparison as a Markdown, CSV or LaTeX table, and as a plot."""

import io
import re
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from ncenet import outputs
from ncenet.errors import NcenetError
from ncenet.reporting.comparison import Row, Score

FORMATS = {".md": "markdown", ".csv": "csv", ".tex": "latex"}
PLOTS = (".png", ".pdf", ".svg")
MARK = "ncenet compare"
STARTS = {"markdown": f"<!-- {MARK} -->\n\n", "csv": outputs.COMPARISON, "latex": f"% {MARK}\n"}
LATEX = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater"}
LATEX |= {"|": "textbar"}


def table(rows: Sequence[Row], form: str) -> str:
    if form == "markdown":
        return _markdown(rows)
    if form == "latex":
        return _latex(rows)
    if form == "csv":
        return outputs.csv_text(*_numbers(rows))
    raise NcenetError(f"There is no format '{form}'. Choose among {', '.join(FORMATS.values())}.")


def check_target(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in FORMATS:
        outputs.check_replaceable(path, STARTS[FORMATS[suffix]])
    elif suffix in PLOTS:
        outputs.check_replaceable(path, MARK, anywhere=True)
    else:
        raise NcenetError(f"{path} must end in one of {', '.join([*FORMATS, *PLOTS])}.")


def write(rows: Sequence[Row], path: Path) -> None:
    """In the form that the suffix names."""
    form = FORMATS.get(path.suffix.lower())
    if form == "csv":
        outputs.write_csv(path, *_numbers(rows))
    elif form:
        outputs.write_output(path, (STARTS[form] + table(rows, form)).encode())
    else:
        outputs.write_output(path, _plot(rows, path.suffix[1:].lower()))


def _cells(rows: Sequence[Row], escape: Callable[[str], str], plus_minus: str) -> list[list[str]]:
    def figure(score: Score | None) -> str:
        if score is None:
            return "-"
        return f"{score.mean:.1f}" + ("" if score.deviation is None else f" {plus_minus} {score.deviation:.1f}")

    lines = [[escape(text) for text in ("Method", "Count", *rows[0].settings, "Runs", *rows[0].scores)]]
    for row in rows:
        texts = (" ".join(text.split()) for text in (row.method, row.count, *row.settings.values()))
        lines.append([*map(escape, texts), str(len(row.runs)), *map(figure, row.scores.values())])
    return lines


def _markdown(rows: Sequence[Row]) -> str:
    def escape(text: str) -> str:
        """An underscore inside a word is no markup."""
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    cells, texts = _cells(rows, escape, "±"), 2 + len(rows[0].settings)
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (width - 1) + "-:"[column >= texts] for column, width in enumerate(widths)])
    lines = ((f"{cell:{'<>'[column >= texts]}{widths[column]}}" for column, cell in enumerate(line)) for line in cells)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _latex(rows: Sequence[Row]) -> str:
    def escape(text: str) -> str:
        text = re.sub(r"[\\~^<>|&%$#_{}]", lambda m: "\\" + (LATEX[m[0]] + "{}" if m[0] in LATEX else m[0]), text)
        return "{}" + text if text.startswith(("[", "*")) else text  # The line before would take it for an argument.

    head, *body = (" & ".join(line) + r" \\" for line in _cells(rows, escape, r"$\pm$"))
    columns = "l" * (2 + len(rows[0].settings)) + "r" * (1 + len(rows[0].scores))
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _numbers(rows: Sequence[Row]) -> tuple[str, list[list[object]]]:
    """A header and its lines, with a column each for a score's mean and deviation."""
    names = [
        re.sub(r"\W+", "_", heading.lower().replace("k-m", "km").replace("*", " separate"))
        for heading in rows[0].scores
    ]
    header = [outputs.COMPARISON, *rows[0].settings, *(f"{name}_{part}" for name in names for part in ("mean", "sd"))]
    lines: list[list[object]] = []
    for row in rows:
        figures = (value and round(value, 4) for score in row.scores.values() for value in score or (None, None))
        lines.append([row.method, row.count, len(row.runs), *row.settings.values(), *figures])
    return ",".join(header), lines


def _plot(rows: Sequence[Row], form: str) -> bytes:
    """A panel for each accuracy, by session, with bars of one standard deviation."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    headings = [name for name in rows[0].scores if name != "Categories"]
    columns = 4 if "New-N" in headings else 3
    lines = -(-len(headings) // columns)
    figure = Figure(figsize=(3.4 * columns, 2.8 * lines + 0.25 * len(rows)), dpi=150, layout="constrained")
    handles: dict[int, Any] = {}
    for position, heading in enumerate(headings, 1):
        axes = figure.add_subplot(lines, columns, position, title=heading, xlabel="Session", ylabel="Percent")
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
