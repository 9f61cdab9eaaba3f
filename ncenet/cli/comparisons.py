"""Commands for comparing methods and settings."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ncenet import api
from ncenet.cli.options import Recipe, parse_settings
from ncenet.reporting import terminal
from ncenet.runtime.job import job

app = typer.Typer()


@app.command()
def sweep(
    data: Annotated[Path, Option(help="A folder from `ncenet prepare`.")],
    runs: Annotated[Path, Option(help="The folder for the runs, their tables and their plot.")],
    settings: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE,...]...", help="Such as method=ncenet,gcd seed=0,1,2.")
    ] = None,
    recipe: Recipe = "default",
) -> None:
    """Train every combination of some settings, and compare them. Repeat the command to resume."""
    from ncenet.reporting.comparison_output import table

    grid = {key: _items(values) for key, values in parse_settings(settings, lists=True).items()}
    terminal.show(table(api.sweep(data, runs, recipe, grid), "markdown"))
    terminal.show(f"The tables and the plot are in {runs}.")


@app.command()
def compare(
    runs: Annotated[list[Path], Argument(help="Run folders, or the folder of a sweep.")],
    form: Annotated[str, Option("--format", help="What to print: markdown, csv or latex.")] = "markdown",
    out: Annotated[
        list[Path] | None, Option(help="Write a table (.md, .csv, .tex) or a plot (.png, .pdf, .svg). Repeatable.")
    ] = None,
    session: Annotated[str, Option(help="A number, last, or mean for the average of sessions 1 onwards.")] = "last",
    scores: Annotated[str, Option(help="Some of classifier,kmeans,separate,incd.")] = "",
) -> None:
    """Tabulate runs, with the mean and standard deviation of those that differ only in their seeds."""
    from ncenet.reporting.comparison_output import table

    with job():
        rows = api.compare(runs, out or [], session=session, scores=_items(scores) if scores else [])
        terminal.show(table(rows, form.lower()).replace("\r\n", "\n").rstrip())


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.strip(",").split(",")]
