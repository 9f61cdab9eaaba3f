"""Commands about this machine: its speed, and its token cache."""

from typing import Annotated

import typer
from typer import Argument, Option

from ncenet.cli.options import Settings, parse_settings
from ncenet.errors import NcenetError
from ncenet.reporting import terminal
from ncenet.runtime.job import job

app = typer.Typer()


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
    from ncenet.perf.plan import Plan, choose_parts

    parts = choose_parts(",".join(filter(None, [only, "memory" * memory])) or None)
    plan = Plan(recipe, parse_settings(settings), seconds, scale, baselines)
    with job():
        terminal.show(plan.machine())
        for section in plan.run(parts):
            terminal.show_benchmark(*section)


@app.command()
def cache(
    stores: Annotated[list[str] | None, Argument(metavar="[STORE]...", help="Only these, by listed name.")] = None,
    clear: Annotated[bool, Option("--clear", help="Delete them. They are computed again when needed.")] = False,
) -> None:
    """Show or clear the token cache. NCENET_CACHE moves it."""
    from ncenet.features.token_cache import cache_root, clear_stores, list_stores

    root = cache_root()
    found = {store.folder.name: store for store in list_stores(root)}
    if unknown := [name for name in stores or [] if name not in found]:
        raise NcenetError(f"There is no store '{unknown[0]}' in {root}. `ncenet cache` lists them; --clear clears.")
    chosen = [store for name, store in found.items() if not stores or name in stores]
    if clear:
        clear_stores(root, chosen)
    terminal.show_cache(root, chosen, cleared=clear)
