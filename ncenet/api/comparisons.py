"""Training a grid of runs, and comparing runs."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ncenet.api.benchmarks import train
from ncenet.files import user_path
from ncenet.progress import note
from ncenet.runtime.first_rank import on_first_rank
from ncenet.runtime.job import job

if TYPE_CHECKING:
    from ncenet.reporting.comparison import Row

SUMMARIES = ("table.md", "table.csv", "table.tex", "plot.png")
Paths = Iterable[str | Path] | str | Path


@on_first_rank
def compare(runs: Paths, out: Paths = (), *, session: int | str = "last", scores: Sequence[str] = ()) -> list["Row"]:
    """Tabulate benchmark runs. Those that differ only in their seeds share a row.

    Args:
        runs: Run folders, or folders that hold runs, such as a sweep's.
        out: Files to write: tables (.md, .csv, .tex) or plots (.png, .pdf, .svg).
        session: A session's number, "last", or "mean" for the average of the incremental sessions.
        scores: Some of "classifier", "kmeans", "separate" and "incd".

    Returns:
        The rows. Each has a `label`, its `runs`, and `scores` with a `mean` and a `deviation` by column heading.

    Raises:
        NcenetError: A run lacks that session, two runs repeat one seed, or a file in `out` may not be replaced.

    Example:
        >>> [(row.label, row.scores["All"].mean) for row in ncenet.compare("runs/sweep", "table.md")]
    """
    from ncenet.reporting import comparison, comparison_output

    targets = _paths(out)
    for target in targets:
        comparison_output.check_target(target)
    rows = comparison.gather(_paths(runs), str(session).lower(), [kind.lower() for kind in scores])
    for target in targets:
        comparison_output.write(rows, target)
    return rows


@job()
def sweep(
    data: str | Path, runs: str | Path, recipe: str | Path = "default", grid: Mapping[str, Any] | None = None
) -> list["Row"]:
    """Train every combination of some settings, and compare them. Repeating the call resumes it.

    Args:
        data: A folder from `prepare`.
        runs: The folder for the runs, their tables and their plot.
        recipe: A recipe's name or YAML file.
        grid: For each dotted key, one value or a list of them. Adding values later trains only the new runs.

    Returns:
        What `compare` returns.

    Raises:
        NcenetError: A combination is invalid, or a varied key has no effect. Nothing is trained then.

    Example:
        >>> ncenet.sweep("data/digits", "runs/sweep", "demo", {"method": ["frozen", "frost"], "seed": [0, 1]})
    """
    from ncenet.reporting.comparison_output import check_target
    from ncenet.workflows.sweep import plan_sweep, started_runs

    folder = user_path(runs)
    plan, summaries = plan_sweep(user_path(data), folder, recipe, grid or {}), [folder / name for name in SUMMARIES]
    for path in summaries:
        check_target(path)
    for number, (run, overrides) in enumerate(plan.items(), 1):
        note(f"Run {number} of {len(plan)}: {run}")
        train(data, run, recipe, overrides)
    if others := len(started_runs(folder).keys() - plan.keys()):
        note(f"{others} other run(s) in {folder} are not in this sweep's tables. `ncenet compare` can take them all.")
    return compare(list(plan), summaries)


def _paths(paths: Paths) -> list[Path]:
    return [user_path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
