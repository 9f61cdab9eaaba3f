"""Training a grid of runs, and comparing runs."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from ncenet.api.benchmarks import train
from ncenet.errors import NcenetError
from ncenet.files import user_path
from ncenet.outputs import RUN_RECORD
from ncenet.progress import note
from ncenet.runtime.job import job, once
from ncenet.workflows.settings import continued

if TYPE_CHECKING:
    from ncenet.config import Config
    from ncenet.reporting.comparison import Row

MOST_RUNS = 1000
SUMMARIES = ("table.md", "table.csv", "table.tex", "plot.png")
Paths = Iterable[str | Path] | str | Path


def compare(runs: Paths, out: Paths = (), *, session: int | str = "last", scores: Sequence[str] = ()) -> list["Row"]:
    """A row for each set of `runs` that differ only in their seeds, with the mean and spread of its scores.

    Each file in `out` gets a table (.md, .csv, .tex) or a plot (.png, .pdf, .svg). `session` is a number, "last" or
    "mean", and `scores` are among "classifier", "kmeans", "separate" and "incd".
    """
    from ncenet.reporting import comparison, comparison_output

    targets = _paths(out)
    for target in targets:
        comparison_output.check_target(target)
    rows = comparison.gather(_paths(runs), str(session).lower(), [kind.lower() for kind in scores])
    for target in targets:
        comparison_output.write(rows, target)
    return rows


def sweep(
    data: str | Path, runs: str | Path, recipe: str | Path = "default", grid: Mapping[str, Any] | None = None
) -> list["Row"]:
    """Train each combination of the values in `grid` in a folder under `runs`, and compare them there.

    A value is one setting or a list of them. Repeating the call resumes it, and more values add their runs.
    """
    folder = user_path(runs)
    with job():
        plan = _plan(user_path(data), folder, recipe, grid or {})
    for number, (run, overrides) in enumerate(plan.items(), 1):
        note(f"Run {number} of {len(plan)}: {run}")
        train(data, run, recipe, overrides)
    with job():
        return once(lambda: _summarise(folder, list(plan)))


def _summarise(folder: Path, runs: list[Path]) -> list["Row"]:
    if others := len(_started(folder).keys() - runs):
        note(f"{others} other run(s) in {folder} are not in this sweep's tables. `ncenet compare` can take them all.")
    return compare(runs, [folder / name for name in SUMMARIES])


def _plan(data: Path, folder: Path, recipe: str | Path, grid: Mapping[str, Any]) -> dict[Path, dict[str, Any]]:
    """Each run's folder and settings, all checked before the first one trains."""
    from ncenet.config import load_config
    from ncenet.config.effects import why_idle
    from ncenet.config.schema import is_file_method
    from ncenet.data.manifest import Manifest
    from ncenet.reporting.comparison_output import check_target
    from ncenet.runs.store import RunStore

    values = {key.lower(): value if isinstance(value, list | tuple | range) else [value] for key, value in grid.items()}
    if not 0 < (count := math.prod(map(len, values.values()))) <= MOST_RUNS:
        raise NcenetError(f"The sweep has {count:,} runs. It can have 1 to {MOST_RUNS:,}.")
    checksum, plan = Manifest.load(data).checksum, {}
    # Seeds vary slowest, so that a whole table exists after the first of them.
    keys = sorted(values, key=lambda key: key != "seed")
    known = once(lambda: _started(folder))
    for combination in itertools.product(*(values[key] for key in keys)):
        overrides = dict(zip(keys, combination, strict=True))
        config = load_config(recipe, overrides)
        name = ",".join(f"{key}={quote(Path(str(overrides[key])).name, '')}" for key in values if len(values[key]) > 1)
        stem = name[:200] or "run"
        unused = (folder / (f"{stem}-{number}" if number > 1 else stem) for number in itertools.count(1))
        same = (path for path, other in known.items() if _same(config, other))
        run = next(itertools.chain(same, (path for path in unused if path not in known)))
        if is_file_method(config.method):
            from ncenet.methods.registry import load_method

            load_method(config)
        if run in plan:
            raise NcenetError(f"The sweep has the settings of {run} twice.")
        known[run], plan[run] = continued(RunStore(run), config, checksum), overrides
    for key in (key for key in keys if len(values[key]) > 1):
        if all(reasons := [why_idle(known[run], key) for run in plan]):
            raise NcenetError(f"The sweep varies {key}, which has no effect {reasons[0]}")
    for name in SUMMARIES:
        once(partial(check_target, folder / name))
    return plan


def _started(folder: Path) -> dict[Path, "Config"]:
    from ncenet.runs.store import RunStore

    if (folder / RUN_RECORD).exists():
        raise NcenetError(f"{folder} is a run folder. A sweep needs a folder to keep its runs in.")
    records = {path.parent: RunStore(path.parent).record() for path in sorted(folder.glob(f"*/{RUN_RECORD}"))}
    return {path: record.config for path, record in records.items() if record}


def _same(config: "Config", started: "Config") -> bool:
    from ncenet.runs.metadata import changes

    files = (config.method, config.backbone.weights) == (started.method, started.backbone.weights)
    return files and not changes(config.settled_like(started), started)


def _paths(paths: Paths) -> list[Path]:
    return [user_path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
