"""Commands that prepare, train and score a benchmark."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ncenet import api
from ncenet.cli.options import Recipe, Settings, parse_settings
from ncenet.reporting import terminal
from ncenet.runtime.first_rank import on_first_rank
from ncenet.runtime.job import job

app = typer.Typer()


@app.command()
def prepare(
    source: Annotated[
        str, Argument(help="Class folders, a table, WebDataset shards or their URL, cifar10, cifar100 or digits.")
    ],
    data: Annotated[Path, Argument(help="The folder to write.")],
    protocol: Annotated[
        str,
        Option(metavar="NAME|FILE", help="Such as cifar100, cifar100-incd, cifar100-happy or digits, or a YAML file."),
    ],
    seed: Annotated[int, Option(help="Decides which images go where.")] = 0,
    class_order: Annotated[int | None, Option(metavar="SEED", help="Shuffle the classes by this seed first.")] = None,
    download_to: Annotated[Path | None, Option(help="Where torchvision finds or downloads CIFAR.")] = None,
) -> None:
    """Split a labelled source into sessions, as WebDataset shards with a manifest."""
    terminal.show_manifest(
        api.prepare(source, data, protocol, seed=seed, class_order=class_order, download_to=download_to)
    )


@app.command()
def train(
    data: Annotated[Path, Option(help="A folder from `ncenet prepare`.")],
    run: Annotated[Path, Option(help="The folder for weights, results and logs.")],
    settings: Settings = None,
    recipe: Recipe = "default",
    last_session: Annotated[int | None, Option(help="Stop after this session. The base session is 0.")] = None,
    base: Annotated[Path | None, Option(metavar="RUN", help="Take the base session from this run.")] = None,
) -> None:
    """Train and score each session. Repeat the command to resume."""
    terminal.show_results(api.train(data, run, recipe, parse_settings(settings), last_session=last_session, base=base))


@app.command()
def evaluate(
    run: Annotated[Path, Argument(help="A run folder. It is not changed.")],
    data: Annotated[Path | None, Option(help="The run's data folder, if it has moved.")] = None,
    backbone: Annotated[str | None, Option(help="The run's backbone.name, to allow its download.")] = None,
    weights: Annotated[Path | None, Option(help="The run's backbone.weights, if that file has moved.")] = None,
    method: Annotated[Path | None, Option(help="The file of the run's own method, if it has moved.")] = None,
    seed: Annotated[int | None, Option(help="A seed for k-means other than the run's.")] = None,
) -> None:
    """Score a run's saved sessions again."""
    terminal.show_results(api.evaluate(run, data=data, backbone=backbone, weights=weights, method=method, seed=seed))


@app.command()
def demo(
    settings: Settings = None,
    out: Annotated[Path, Option(help="The folder for the demo's data and run.")] = Path("runs/demo"),
) -> None:
    """Learn six handwritten digits with labels, then discover the other four without."""
    overrides = parse_settings(settings)
    with job():
        terminal.show_manifest(on_first_rank(api.prepare)("digits", out / "data", "digits"))
        terminal.show_results(api.train(out / "data", out / "run", "demo", overrides))
        page = api.report(out / "run", out / "report.html")
    terminal.show(f"Open {page} to see the categories. Give {out / 'run'} to `tensorboard --logdir` for the curves.")
