"""Planning a sweep: a folder and settings for each combination, all checked before the first one trains."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ncenet.config import Config
from ncenet.data.manifest import Manifest
from ncenet.errors import NcenetError
from ncenet.outputs import RUN_RECORD
from ncenet.recipes import load_config
from ncenet.runs.metadata import changes
from ncenet.runs.migrations import under_started_name
from ncenet.runs.store import RunStore
from ncenet.runtime.first_rank import on_first_rank

MOST_RUNS = 1000


def plan_sweep(data: Path, folder: Path, recipe: str | Path, grid: Mapping[str, Any]) -> dict[Path, dict[str, Any]]:
    """Return each run's overrides by its folder. A run that is already in `folder` keeps its place."""
    values = {key.lower(): value if isinstance(value, list | tuple | range) else [value] for key, value in grid.items()}
    if not 0 < (count := math.prod(map(len, values.values()))) <= MOST_RUNS:
        raise NcenetError(f"The sweep has {count:,} runs. It can have 1 to {MOST_RUNS:,}.")
    checksum, known = Manifest.load(data).checksum, started_runs(folder)
    plan: dict[Path, dict[str, Any]] = {}
    keys = sorted(values, key=lambda key: key != "seed")  # Seeds vary slowest, so the first one gives a whole table.
    varied = [key for key in values if len(values[key]) > 1]
    grid_points = [dict(zip(keys, point, strict=True)) for point in itertools.product(*(values[key] for key in keys))]
    configs = [load_config(recipe, overrides) for overrides in grid_points]
    unclaimed = {path: other for path, other in known.items() if not any(_same(config, other) for config in configs)}
    for overrides, config in zip(grid_points, configs, strict=True):
        name = ",".join(f"{key}={quote(Path(str(overrides[key])).name, '')}" for key in varied)[:200] or "run"
        candidates = (folder / (f"{name}-{number}" if number > 1 else name) for number in itertools.count(1))
        same = (path for path, other in known.items() if _same(config, other))
        renamed = (path for path, other in unclaimed.items() if _same(under_started_name(config, other), other))
        unused = (path for path in candidates if path not in known)
        run = next(itertools.chain(same, renamed, unused))
        if run in plan:
            raise NcenetError(f"The sweep has the settings of {run} twice.")
        known[run], plan[run] = RunStore(run).continued(config, checksum), overrides

    from ncenet.recipes.effects import why_unused

    for key in varied:
        if all(reasons := [why_unused(known[run], key) for run in plan]):
            raise NcenetError(f"The sweep varies {key}, which has no effect {reasons[0]}")
    return plan


@on_first_rank
def started_runs(folder: Path) -> dict[Path, Config]:
    """Return the config of each run in a sweep's folder."""
    if (folder / RUN_RECORD).exists():
        raise NcenetError(f"{folder} is a run folder. A sweep needs a folder to keep its runs in.")
    found = {path.parent: RunStore(path.parent).metadata() for path in sorted(folder.glob(f"*/{RUN_RECORD}"))}
    return {path: metadata.config for path, metadata in found.items() if metadata}


def _same(config: Config, started: Config) -> bool:
    files = (config.method, config.backbone.weights) == (started.method, started.backbone.weights)
    return files and not changes(config.resolve_auto_like(started), started)
