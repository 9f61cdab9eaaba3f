"""Commands for one's own images."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ncenet import api
from ncenet.cli.options import Recipe, Settings, parse_settings
from ncenet.reporting import terminal
from ncenet.runtime.job import job

app = typer.Typer()
Run = Annotated[Path, Argument(help="A run folder from `fit` or `train`.")]
Images = Annotated[str, Argument(help="A folder of images at any depth, one image, or WebDataset shards.")]
Changes = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as chunk_size=16.")]


@app.command()
def fit(
    labelled: Annotated[str, Argument(help="A folder for each class, or a table with the columns path and label.")],
    run: Annotated[Path, Option(help="The folder for the model and its catalogue.")],
    settings: Settings = None,
    recipe: Recipe = "default",
) -> None:
    """Learn your labelled classes, and start a catalogue."""
    terminal.show_categories(api.fit(labelled, run, recipe, parse_settings(settings)))


@app.command()
def discover(
    run: Run,
    images: Images,
    settings: Changes = None,
    new: Annotated[int | None, Option(help="How many categories are new, if you know.")] = None,
    out: Annotated[Path | None, Option(help="A CSV or JSON file for a copy of the assignments.")] = None,
) -> None:
    """Find the new categories in a batch of unlabelled images."""
    terminal.show_discovery(api.discover(run, images, new=new, out=out, overrides=parse_settings(settings)))


@app.command()
def predict(
    run: Run,
    images: Images,
    out: Annotated[Path, Option(help="The CSV or JSON file to write.")],
    settings: Changes = None,
) -> None:
    """Classify images, without learning from them."""
    terminal.show_predictions(api.predict(run, images, out, overrides=parse_settings(settings)), out)


@app.command()
def export(
    run: Run,
    images: Images,
    out: Annotated[Path, Option(help="A new or empty folder.")],
    settings: Changes = None,
    link: Annotated[bool, Option("--link/--copy", help="Symbolic links to the originals, or copies.")] = False,
) -> None:
    """Sort images into a folder for each category."""
    terminal.show_predictions(api.export(run, images, out, link=link, overrides=parse_settings(settings)), out)


@app.command()
def report(run: Run, out: Annotated[Path | None, Option(help="Instead of RUN/report.html.")] = None) -> None:
    """Write an HTML page of the categories."""
    with job():
        terminal.show(f"Wrote {api.report(run, out)}.")


@app.command()
def categories(run: Run) -> None:
    """List the categories."""
    with job():
        terminal.show_categories(api.categories(run))


@app.command()
def rename(
    run: Run,
    category: Annotated[str, Argument(help="Its name or id.")],
    name: Annotated[str, Argument(help="Its new name.")],
) -> None:
    """Give a category another name."""
    with job():
        terminal.show_categories([api.rename(run, category, name)])


@app.command()
def merge(run: Run, categories: Annotated[list[str], Argument(help="Two or more names or ids.")]) -> None:
    """Make one category of several."""
    with job():
        terminal.show_categories([api.merge(run, *categories)])


@app.command()
def undo(run: Run) -> None:
    """Take back the last discover, rename or merge."""
    with job():
        terminal.show(f"Undid {api.undo(run)}.")
