"""Preparing, training and scoring a benchmark."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ncenet.errors import NcenetError
from ncenet.files import user_path
from ncenet.progress import note
from ncenet.runtime.first_rank import on_first_rank
from ncenet.runtime.job import job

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
    """Split a labelled source into a benchmark's sessions, and write them as WebDataset shards.

    Args:
        source: Class folders, a table, WebDataset shards or their URL, "cifar10", "cifar100" or "digits".
        data: The folder to write. Repeating the call restores its damaged shards.
        protocol: A protocol's name or YAML file, which says how many classes and images each session has.
        seed: Decides which images go where.
        class_order: A seed by which the classes are shuffled first.
        download_to: Where torchvision finds or downloads CIFAR.

    Returns:
        The folder's manifest.

    Raises:
        NcenetError: The source is ambiguous or too small for the protocol, or `data` holds other data.

    Example:
        >>> ncenet.prepare("digits", "data/digits", protocol="digits")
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
    """Train and score each session of a benchmark. Repeating the call resumes it.

    Args:
        data: A folder from `prepare`.
        run: The folder for weights, results and logs.
        recipe: A recipe's name or YAML file.
        overrides: Changes to the recipe by dotted key, such as {"base.epochs": 10}.
        last_session: The session to stop after. The base session is 0.
        base: A run to take the base session's model from.

    Returns:
        The contents of results.json.

    Raises:
        NcenetError: A setting is invalid, a shard is damaged, or `run` was started with other settings or data.
        SystemExit: The process got SIGTERM during training. A checkpoint is saved first.

    Example:
        >>> results = ncenet.train("data/digits", "runs/digits", recipe="demo")
        >>> results["sessions"][-1]["classifier"]["all"]
    """
    from ncenet.config import trust
    from ncenet.data.manifest import NEEDS_DISPLAY, Manifest
    from ncenet.recipes import load_config
    from ncenet.runs.store import RunStore
    from ncenet.workflows.settings import remember_data

    config, folder = load_config(recipe, overrides), user_path(data)
    store, manifest = RunStore(user_path(run)), Manifest.load(folder)
    needs_display = on_first_rank((folder / NEEDS_DISPLAY).exists)()
    pixels = "displayed" if needs_display else "stored"
    config = store.continued(config, manifest.checksum).resolve_auto("centre", pixels)
    if needs_display and config.backbone.pixels == "stored":
        note(f"Some images in {data} may show nothing with backbone.pixels=stored. See backbone.pixels=displayed.")
    trust.remember_settings(config)
    remember_data(data)
    final = len(manifest.sessions) - 1
    last_session = final if last_session is None else last_session
    if not 0 <= last_session <= final:
        raise NcenetError(f"There is no session {last_session}: {data} has sessions 0 to {final}.")
    sessions, started = sorted(set(range(last_session + 1)) - store.finished_sessions()), store.metadata()
    # Even with nothing left to train, a local weights file is read, to check that these results belong to it.
    has_local_weights = on_first_rank(bool)(config.backbone.weights or (started and started.config.backbone.weights))
    if sessions or has_local_weights or base:
        from ncenet.workflows.benchmark import train_sessions

        train_sessions(config, store, folder, manifest, sessions, RunStore(user_path(base)) if base else None)
    return store.results()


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
    """Score a benchmark run's saved sessions again. The run is not changed.

    Args:
        run: A folder from `train`.
        data, weights, method: Where its data, pretrained weights and method's file are, if they have moved or the run
            is someone else's.
        backbone: Its backbone's name, to allow a download that no shipped recipe has.
        seed: A seed for k-means other than the run's.

    Returns:
        The scores, in the form of results.json.

    Raises:
        NcenetError: The run has no test set, or a file that it needs is missing, differs or is not trusted.

    Example:
        >>> ncenet.evaluate("runs/digits", seed=1)["sessions"][-1]["kmeans"]["all"]
    """
    from ncenet.data.manifest import Manifest
    from ncenet.runs.store import RunStore
    from ncenet.workflows.settings import data_folder, reopened_config

    store = RunStore(user_path(run))
    started = store.metadata()
    if started is None or 0 not in store.trained_sessions():
        raise NcenetError(f"{run} is not a run folder with a finished session.")
    if not started.benchmark and not store.results()["sessions"] and store.edit_log():
        raise NcenetError(f"{run} comes from `ncenet fit`, and has no test set to score. See `ncenet predict`.")
    seed = _check_seed(started.config.seed if seed is None else seed)
    place = data_folder(started, data)
    manifest = Manifest.load(place)
    if manifest.checksum != started.data_checksum:
        raise NcenetError(f"{place} is not the data that {run} was trained on.")

    given = {"backbone.name": backbone, "backbone.weights": weights, "method": method}
    options = {"backbone.name": "--backbone ", "backbone.weights": "--weights ", "method": "--method "}
    config = reopened_config(started.config, {key: value for key, value in given.items() if value}, options=options)

    from ncenet.workflows.evaluate import rescore_sessions

    return rescore_sessions(config, store, place, manifest, seed)


def _check_seed(seed: int) -> int:
    if not 0 <= seed < 2**32:
        raise NcenetError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
    return seed
