"""Commands for benchmarks, timing and the token cache."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ncenet import api
from ncenet.cli.options import Recipe, Settings, parse_settings
from ncenet.engine.job import job, once
from ncenet.errors import NcenetError
from ncenet.reporting import tables

app = typer.Typer()


@app.command()
def prepare(
    source: Annotated[
        str, Argument(help="Class folders, Tiny-ImageNet, WebDataset shards, or one of: cifar10, cifar100, digits.")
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
    tables.show_manifest(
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
    tables.show_results(api.train(data, run, recipe, parse_settings(settings), last_session=last_session, base=base))


@app.command()
def evaluate(
    run: Annotated[Path, Argument(help="A run folder. It is not changed.")],
    data: Annotated[Path | None, Option(help="The run's data folder, if it has moved.")] = None,
    weights: Annotated[Path | None, Option(help="The run's backbone.weights, if that file has moved.")] = None,
    method: Annotated[Path | None, Option(help="The file of the run's own method, if it has moved.")] = None,
    seed: Annotated[int | None, Option(help="A seed for k-means other than the run's.")] = None,
) -> None:
    """Score a run's saved sessions again."""
    tables.show_results(api.evaluate(run, data=data, weights=weights, method=method, seed=seed))


@app.command()
def demo(
    settings: Settings = None,
    out: Annotated[Path, Option(help="The folder for the demo's data and run.")] = Path("runs/demo"),
) -> None:
    """Learn six handwritten digits with labels, then discover the other four without."""
    overrides = parse_settings(settings)
    with job():
        tables.show_manifest(once(lambda: api.prepare("digits", out / "data", "digits")))
    tables.show_results(api.train(out / "data", out / "run", "demo", overrides))
    with job():
        page = once(lambda: api.report(out / "run", out / "report.html"))
    tables.show(f"Open {page} to see the categories. Give {out / 'run'} to `tensorboard --logdir` for the curves.")


@app.command()
def benchmark(
    settings: Settings = None,
    only: Annotated[str | None, Option(metavar="PART,...", help="Such as step,session or discover.")] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME|FILE", help="By default small for discover and predict, and otherwise paper.")
    ] = None,
    scale: Annotated[float, Option(help="Multiplies the number of images, from 0.001 to 20. It leaves the batch.")] = 1,
    seconds: Annotated[float, Option(help="Repeat each step until this much time has passed.")] = 10,
    baselines: Annotated[bool, Option(help="Time the literal and the tuned step too.")] = True,
    memory: Annotated[bool, Option("--memory", help="Short for --only memory.")] = False,
) -> None:
    """Time training and each command, beside baselines. Needs no data and no network."""
    from ncenet.benchmark.plan import Plan, choose_parts

    parts = choose_parts(",".join(filter(None, [only, "memory" * memory])) or None)
    plan = Plan(recipe, parse_settings(settings), seconds, scale, baselines)
    with job():
        tables.show(plan.machine())
        for section in plan.run(parts):
            tables.show_benchmark(section)


@app.command()
def cache(
    stores: Annotated[list[str] | None, Argument(metavar="[STORE]...", help="Only these, by listed name.")] = None,
    clear: Annotated[bool, Option("--clear", help="Delete them. They are computed again when needed.")] = False,
) -> None:
    """Show or clear the token cache. NCENET_CACHE moves it."""
    from ncenet.data.cache import cache_root, clear_stores, list_stores

    root = cache_root()
    found = {store.folder.name: store for store in list_stores(root)}
    if unknown := [name for name in stores or [] if name not in found]:
        raise NcenetError(f"There is no store '{unknown[0]}' in {root}. `ncenet cache` lists them; --clear clears.")
    chosen = [store for name, store in found.items() if not stores or name in stores]
    if clear:
        clear_stores(root, chosen)
    tables.show_cache(root, chosen, cleared=clear)
