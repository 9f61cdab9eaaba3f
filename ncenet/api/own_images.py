"""Growing, using and editing a catalogue of one's own images."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ncenet import outputs
from ncenet.errors import NcenetError
from ncenet.files import full_name, user_path
from ncenet.runtime.first_rank import alone
from ncenet.runtime.job import job

if TYPE_CHECKING:
    import torch

    from ncenet.catalogue.predictions import Discovery, Predictions
    from ncenet.config import Config
    from ncenet.data.collection import Collection
    from ncenet.runs.catalogue_store import CatalogueStore
    from ncenet.runs.edit_log import Category
    from ncenet.workflows.model import Model

Overrides = Mapping[str, Any] | None


@job()
def fit(
    labelled: str | Path, run: str | Path, recipe: str | Path = "default", overrides: Overrides = None
) -> list["Category"]:
    """Learn your labelled classes, and start a catalogue. Repeating the call resumes it.

    Args:
        labelled: A folder of class folders, a table of paths and labels, or WebDataset shards.
        run: The folder to write.
        recipe: A recipe's name or YAML file. Use "small" on a CPU.
        overrides: Changes to the recipe by dotted key, such as {"base.epochs": 10}.

    Returns:
        The categories, one for each class.

    Raises:
        NcenetError: A setting is invalid, there are too few classes or images, or `run` holds another run.

    Example:
        >>> ncenet.fit("labelled", "runs/mine", recipe="small")
    """
    from ncenet.config import trust
    from ncenet.data.collection import collect_labelled
    from ncenet.data.images import Decoding
    from ncenet.recipes import load_config

    store = _store(run)
    config = store.run.continued(load_config(recipe, overrides)).resolve_auto("whole", "displayed")
    with collect_labelled(labelled, Decoding.of(config.backbone)) as images:
        store.run.continued(config, images.checksum)
        trust.remember_settings(config)

        from ncenet.workflows import own_images

        own_images.fit(config, store, images, full_name(labelled))
    return categories(run)


@job()
def discover(
    run: str | Path,
    images: str | Path,
    *,
    new: int | None = None,
    out: str | Path | None = None,
    overrides: Overrides = None,
) -> "Discovery":
    """Learn from a batch of unlabelled images, and add its new categories to the run.

    Args:
        run: A folder from `fit` or `train`.
        images: A folder of images at any depth, one image, or WebDataset shards.
        new: How many categories are new. By default that is estimated.
        out: A CSV or JSON file for a copy of the predictions. The run folder always gets one.
        overrides: Changes that leave the model valid, such as {"chunk_size": 16}.

    Returns:
        The `session`'s number (None if the run had met every image), the `new` categories, the number of `repeats`
        that were not learnt from, the `predictions`, and the path of their table in `assignments`.

    Raises:
        NcenetError: There is no usable image, the method needs `new`, or another job is writing the run. The
            catalogue is then unchanged.

    Example:
        >>> [category.name for category in ncenet.discover("runs/mine", "week-1").new]
        ['new-6', 'new-7']
    """
    store = _store(run)
    config = _config(store, overrides, "discovery.min_images")
    store.check_finished()
    if new is None and config.discovery.count == "given":
        raise NcenetError(f"{run} has discovery.count=given. Say how many categories are new with --new.")
    if new is not None and new < 0:
        raise NcenetError(f"The number of new categories cannot be {new}.")
    table = _checked_table(out)
    with _unlabelled(images, config) as batch:
        from ncenet.workflows import own_images

        return own_images.discover(config, store, batch, new, full_name(images), table)


def load(run: str | Path, *, device: "str | torch.device | None" = None, overrides: Overrides = None) -> "Model":
    """Load a run once, to classify or embed images from your own program.

    Args:
        run: A folder from `fit` or `train`. Load it again to see later sessions and edits.
        device: Such as "cpu" or "cuda:1". The default is the current GPU, if there is one.
        overrides: Changes that leave the model valid, such as a moved {"backbone.weights": FILE}.

    Returns:
        A model with `predict`, `embed` and `categories`, which threads may share.

    Raises:
        NcenetError: `run` is not a run folder or is damaged, or it names a file that you have not trusted.

    Example:
        >>> model = ncenet.load("runs/mine")
        >>> model.predict("bird.jpg")[0].category
        'heron'
    """
    with alone():
        store = _store(run)
        config = _config(store, overrides)

        from ncenet.workflows.model import Model

        return Model(config, store, device)


@job()
def predict(
    run: str | Path, images: str | Path, out: str | Path | None = None, *, overrides: Overrides = None
) -> "Predictions":
    """Classify image files without changing the run. For repeated calls, or images in memory, use `load`.

    Args:
        run: A folder from `fit` or `train`.
        images: A folder of images at any depth, one image, or WebDataset shards.
        out: A CSV or JSON file to write the rows to.
        overrides: Changes that leave the model valid, such as {"chunk_size": 16}.

    Returns:
        The `rows`, with the table's columns, and `skipped`, which maps each unusable file to the reason.

    Raises:
        NcenetError: There is no usable image, or `out` is a file that ncenet did not write or that you have edited.

    Example:
        >>> ncenet.predict("runs/mine", "week-2", out="week-2.csv").rows[0].category
        'heron'
    """
    store = _store(run)
    config, table = _config(store, overrides), _checked_table(out)
    with _unlabelled(images, config) as found:
        from ncenet.workflows import own_images

        predictions = own_images.predict(config, store, found)
    if table:
        predictions.write(table)
    return predictions


@job()
def export(
    run: str | Path, images: str | Path, out: str | Path, *, link: bool = False, overrides: Overrides = None
) -> "Predictions":
    """Classify image files, and copy each into its category's folder.

    Args:
        run, images, overrides: As for `predict`.
        out: A new or empty folder. Unknown images go to `_unknown` in it.
        link: Make symbolic links instead of copies.

    Returns:
        What `predict` returns.

    Raises:
        NcenetError: There is no usable image, or `out` is not empty.

    Example:
        >>> ncenet.export("runs/mine", "week-2", "sorted")
    """
    from ncenet.reporting.export import check_free, sort_into

    store, target = _store(run), user_path(out)
    config = _config(store, overrides)
    check_free(target)
    with _unlabelled(images, config) as found:
        from ncenet.workflows import own_images

        predictions = own_images.predict(config, store, found)
        sort_into(target, found, predictions, link)
    return predictions


def categories(run: str | Path) -> list["Category"]:
    """List a run's categories, oldest first.

    Args:
        run: A folder from `fit` or `train`.

    Returns:
        Each category's `id`, `name`, `session`, number of `images`, and the ids `merged` into it.

    Raises:
        NcenetError: `run` is not a run folder with a catalogue.

    Example:
        >>> {category.name: category.images for category in ncenet.categories("runs/mine")}
        {'egret': 41, 'heron': 38}
    """
    return list(_store(run).edit_log().categories().values())


def rename(run: str | Path, category: str | int, name: str) -> "Category":
    """Give a category another name.

    Args:
        run: A folder from `fit` or `train`.
        category: Its name or id.
        name: Its new name.

    Returns:
        The renamed category.

    Raises:
        NcenetError: There is no such category, or the name is taken, empty or too long.

    Example:
        >>> ncenet.rename("runs/mine", "new-7", "sneaker")
    """
    return _store(run).edit(lambda log: log.renamed(category, name)).find(name.strip())


def merge(run: str | Path, *categories: str | int) -> "Category":
    """Make one category of several. It keeps the oldest id, and the oldest name that you gave.

    Args:
        run: A folder from `fit` or `train`.
        categories: Two or more names or ids.

    Returns:
        The merged category.

    Raises:
        NcenetError: A category does not exist, or fewer than two would remain.

    Example:
        >>> ncenet.merge("runs/mine", "sneaker", "new-8")
    """
    from ncenet.runs.edit_log import Merge

    log = _store(run).edit(lambda log: log.merged(list(categories)))
    step = log.steps[-1]
    assert isinstance(step, Merge)
    return log.categories()[step.categories[0]]


def undo(run: str | Path) -> str:
    """Take back the last `discover`, `rename` or `merge`. Repeat the call to go further back.

    Args:
        run: A folder from `fit` or `train`.

    Returns:
        A description of what was undone.

    Raises:
        NcenetError: Only the sessions of `fit` or `train` are left.

    Example:
        >>> ncenet.undo("runs/mine")
        "the renaming of 'new-7' to 'sneaker'"
    """
    return _store(run).undo()


def report(run: str | Path, out: str | Path | None = None) -> Path:
    """Write a self-contained HTML page of the run's categories.

    Args:
        run: A folder from `fit` or `train`.
        out: The file to write. The default is report.html in the run folder.

    Returns:
        The page's path.

    Raises:
        NcenetError: `run` has no catalogue, or `out` is a file that ncenet did not write or that you have edited.

    Example:
        >>> webbrowser.open(ncenet.report("runs/mine").resolve().as_uri())
    """
    store = _store(run)
    log, path = store.edit_log(), user_path(out) if out else store.run.path / "report.html"
    outputs.check_replaceable(path, outputs.REPORT)
    if path.suffix.lower() not in ("", ".html", ".htm"):
        raise NcenetError(f"The report is written as HTML. Call it {path.with_suffix('.html')}.")

    from ncenet.reporting.page import write_page

    write_page(store, log, path)
    return path


def _store(run: str | Path) -> "CatalogueStore":
    from ncenet.runs.catalogue_store import CatalogueStore
    from ncenet.runs.store import RunStore

    return CatalogueStore(RunStore(user_path(run)))


def _config(store: "CatalogueStore", overrides: Overrides, *also_free: str) -> "Config":
    from ncenet.workflows.settings import reopened_config

    store.edit_log()
    if (metadata := store.run.metadata()) is None:
        raise NcenetError(f"{store.run.path} has lost its run.json. Restore it from a copy.")
    return reopened_config(metadata.config, overrides or {}, *also_free)


def _checked_table(out: str | Path | None) -> Path | None:
    if out is None:
        return None
    path = user_path(out)
    if (suffix := path.suffix.lower()) not in ("", ".csv", ".txt", ".json"):
        raise NcenetError(
            f"The table is written as CSV, which spreadsheets open, or as JSON. Call it {path.with_suffix('.csv')}."
        )
    outputs.check_replaceable(path, outputs.PREDICTIONS_JSON if suffix == ".json" else outputs.PREDICTIONS)
    outputs.check_replaceable(outputs.skipped_beside(path), outputs.SKIPPED)
    return path


def _unlabelled(images: str | Path, config: "Config") -> AbstractContextManager["Collection"]:
    from ncenet.data.collection import collect
    from ncenet.data.images import Decoding
    from ncenet.data.sources import read_unlabelled

    if not isinstance(images, str | os.PathLike):
        raise NcenetError(
            f"This function takes the path of a folder or a file, not a {type(images).__name__}. "
            "For lists and images in memory, use `ncenet.load(run).predict(images)`."
        )
    return collect(read_unlabelled(images), images, Decoding.of(config.backbone))
