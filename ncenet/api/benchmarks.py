"""Preparing, training and scoring a benchmark."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ncenet.errors import NcenetError
from ncenet.files import user_path
from ncenet.progress import note
from ncenet.runtime.job import job, once
from ncenet.workflows.settings import continued, data_folder, remember_data, reopened

if TYPE_CHECKING:
    from ncenet.data.manifest import Manifest


def prepare(
    source: str | Path,
    data: str | Path,
    protocol: str | Path,
    *,
    seed: int = 0,
    class_order: int | None = None,
    download_to: str | Path | None = None,
) -> "Manifest":
    """Split `source` as `protocol` says, and write its shards and manifest to the folder `data`.

    `class_order` is a seed by which the classes are shuffled first.
    """
    from ncenet.config import load_protocol, overridden

    plan = overridden(load_protocol(protocol), {} if class_order is None else {"class_order": class_order})
    _check_seed(seed)

    from ncenet.data.prepare import prepare
    from ncenet.data.sources import read_source

    return prepare(read_source(source, user_path(download_to) if download_to else None), user_path(data), plan, seed)


@job()
def train(
    data: str | Path,
    run: str | Path,
    recipe: str | Path = "default",
    overrides: Mapping[str, Any] | None = None,
    *,
    last_session: int | None = None,
    base: str | Path | None = None,
) -> dict[str, Any]:
    """Train and score every session that `run` still lacks, up to `last_session`, and return its results.json.

    `overrides` has dotted keys, such as {"base.epochs": 10}. `base` is a run to take session 0 from.
    """
    from ncenet.config import load_config, trust
    from ncenet.data.manifest import NEEDS_DISPLAY, Manifest
    from ncenet.runs.store import RunStore

    config = load_config(recipe, overrides)
    folder, manifest = RunStore(user_path(run)), Manifest.load(user_path(data))
    needs_display = once((user_path(data) / NEEDS_DISPLAY).exists)
    config = continued(folder, config, manifest.checksum).settled("centre", "displayed" if needs_display else "stored")
    if needs_display and config.backbone.pixels == "stored":
        note(f"Some images in {data} may show nothing with backbone.pixels=stored. See backbone.pixels=displayed.")
    trust.remember_settings(config)
    remember_data(data)
    final = len(manifest.sessions) - 1
    last_session = final if last_session is None else last_session
    if not 0 <= last_session <= final:
        raise NcenetError(f"There is no session {last_session}: {data} has sessions 0 to {final}.")
    sessions = sorted(set(range(last_session + 1)) - once(folder.done))
    # With nothing left to train, a weights file must still be read to know that these results are its own.
    local = once(lambda: config.backbone.weights or ((record := folder.record()) and record.config.backbone.weights))
    if sessions or local or base:
        from ncenet.workflows.benchmark import train_sessions

        train_sessions(config, folder, user_path(data), manifest, sessions, RunStore(user_path(base)) if base else None)
    return once(folder.results)


@job()
def evaluate(
    run: str | Path,
    *,
    data: str | Path | None = None,
    backbone: str | None = None,
    weights: str | Path | None = None,
    method: str | Path | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """Score `run`'s saved sessions again, changing nothing in it.

    `data`, `weights` and `method` are where its data, pretrained weights and method's file now lie, and `seed` is the
    seed of k-means. All default to the run's own. For someone else's run, name those that it uses, and its `backbone`
    if no shipped recipe has that.
    """
    from ncenet.data.manifest import Manifest
    from ncenet.runs.store import RunStore

    folder = RunStore(user_path(run))
    record = once(folder.record)
    if record is None or 0 not in once(folder.trained):
        raise NcenetError(f"{run} is not a run folder with a finished session.")
    if not record.benchmark and not once(folder.results)["sessions"] and once(folder.history):
        raise NcenetError(f"{run} comes from `ncenet fit`, and has no test set to score. See `ncenet predict`.")
    seed = _check_seed(record.config.seed if seed is None else seed)
    place = data_folder(record, data)
    manifest = Manifest.load(place)
    if manifest.checksum != record.data_checksum:
        raise NcenetError(f"{place} is not the data that {run} was trained on.")

    given = {"backbone.name": backbone, "backbone.weights": weights, "method": method}
    options = {"backbone.name": "--backbone ", "backbone.weights": "--weights ", "method": "--method "}
    config = reopened(record.config, {key: value for key, value in given.items() if value}, options=options)

    from ncenet.workflows.benchmark import rescore_sessions

    return rescore_sessions(config, folder, place, manifest, seed)


def _check_seed(seed: int) -> int:
    if not 0 <= seed < 2**32:
        raise NcenetError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
    return seed
