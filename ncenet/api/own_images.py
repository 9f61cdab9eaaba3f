"""Growing, using and editing a catalogue of one's own images."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ncenet import outputs
from ncenet.errors import NcenetError
from ncenet.files import full_name, user_path
from ncenet.runtime.job import job, once
from ncenet.workflows.settings import continued, reopened

if TYPE_CHECKING:
    from ncenet.catalogue.predictions import Discovery, Predictions
    from ncenet.config import Config
    from ncenet.data.collection import Collection
    from ncenet.runs.catalogue_store import CatalogueStore
    from ncenet.runs.edit_log import Category

Overrides = Mapping[str, Any] | None


@job()
def fit(
    labelled: str | Path, run: str | Path, recipe: str | Path = "default", overrides: Overrides = None
) -> list["Category"]:
    """Learn the classes of `labelled`, which is class folders, a table or shards, and start a catalogue in `run`."""
    from ncenet.config import load_config, trust
    from ncenet.data.collection import collect_labelled
    from ncenet.data.images import Decoding

    config, shelf = load_config(recipe, overrides), _shelf(run)
    config = continued(shelf.run, config).settled("whole", "displayed")
    with collect_labelled(labelled, Decoding.of(config.backbone)) as images:
        once(lambda: shelf.run.continued(config, images.checksum))
        trust.remember_settings(config)

        from ncenet.workflows import own_images

        own_images.fit(config, shelf, images, full_name(labelled))
    return once(lambda: categories(run))


@job()
def discover(
    run: str | Path,
    images: str | Path,
    *,
    new: int | None = None,
    out: str | Path | None = None,
    overrides: Overrides = None,
) -> "Discovery":
    """Learn from a batch of unlabelled images, and add its new categories: `new` of them, or as many as it has.

    Each image's assignment is written to the run folder, and to `out`, a CSV or JSON file, too.
    """
    shelf = _shelf(run)
    config = _config(shelf, overrides, "discovery.min_images")
    once(shelf.finished)
    if new is None and config.discovery.count == "given":
        raise NcenetError(f"{run} has discovery.count=given. Say how many categories are new with --new.")
    if new is not None and new < 0:
        raise NcenetError(f"The number of new categories cannot be {new}.")
    table = _table(out)
    with _unlabelled(images, config) as batch:
        from ncenet.workflows import own_images

        return own_images.discover(config, shelf, batch, new, full_name(images), table)


@job()
def predict(
    run: str | Path, images: str | Path, out: str | Path | None = None, *, overrides: Overrides = None
) -> "Predictions":
    """Name each image, and write the answers to `out`, a CSV or JSON file. The run is not changed."""
    shelf = _shelf(run)
    config, table = _config(shelf, overrides), _table(out)
    with _unlabelled(images, config) as found:
        from ncenet.workflows import own_images

        predictions = own_images.predict(config, shelf, found)
    if table:
        once(lambda: predictions.write(table))
    return predictions


@job()
def export(
    run: str | Path, images: str | Path, out: str | Path, *, link: bool = False, overrides: Overrides = None
) -> "Predictions":
    """Copy or link each image into its category's folder, under the new folder `out`."""
    from ncenet.reporting import export

    shelf, target = _shelf(run), user_path(out)
    config = _config(shelf, overrides)
    once(lambda: export.check_free(target))
    with _unlabelled(images, config) as found:
        from ncenet.workflows import own_images

        predictions = own_images.predict(config, shelf, found)
        once(lambda: export.sort_into(target, found, predictions, link))
    return predictions


def categories(run: str | Path) -> list["Category"]:
    """The run's categories, oldest first."""
    return list(_shelf(run).history().categories().values())


def rename(run: str | Path, category: str | int, name: str) -> "Category":
    """`category` is a name or an id."""
    return _shelf(run).edit(lambda history: history.renamed(category, name)).find(name.strip())


def merge(run: str | Path, *categories: str | int) -> "Category":
    """Make one category of several, given by name or id. The oldest keeps its id."""
    from ncenet.runs.edit_log import Merge

    history = _shelf(run).edit(lambda history: history.merged(list(categories)))
    step = history.steps[-1]
    assert isinstance(step, Merge)
    return history.find(step.categories[0])


def undo(run: str | Path) -> str:
    """Take back the last `discover`, `rename` or `merge`, and say what that was."""
    return _shelf(run).undo()


def report(run: str | Path, out: str | Path | None = None) -> Path:
    """Write one self-contained HTML page, by default RUN/report.html, and return its path."""
    shelf = _shelf(run)
    history, path = shelf.history(), user_path(out) if out else shelf.run.path / "report.html"
    outputs.check_replaceable(path, outputs.REPORT)
    if path.suffix.lower() not in ("", ".html", ".htm"):
        raise NcenetError(f"The report is written as HTML. Call it {path.with_suffix('.html')}.")

    from ncenet.reporting.page import write_page

    write_page(shelf, history, path)
    return path


def _shelf(run: str | Path) -> "CatalogueStore":
    from ncenet.runs.catalogue_store import CatalogueStore
    from ncenet.runs.store import RunStore

    return CatalogueStore(RunStore(user_path(run)))


def _config(shelf: "CatalogueStore", overrides: Overrides, *also_free: str) -> "Config":
    once(shelf.history)
    record = once(shelf.run.record)
    if record is None:
        raise NcenetError(f"{shelf.run.path} has lost its run.json. Restore it from a copy.")
    return reopened(record.config, overrides or {}, *also_free)


def _table(out: str | Path | None) -> Path | None:
    if out is None:
        return None
    path = user_path(out)
    if (suffix := path.suffix.lower()) not in ("", ".csv", ".txt", ".json"):
        raise NcenetError(
            f"The table is written as CSV, which spreadsheets open, or as JSON. Call it {path.with_suffix('.csv')}."
        )
    once(
        lambda: outputs.check_replaceable(path, outputs.PREDICTIONS_JSON if suffix == ".json" else outputs.PREDICTIONS)
    )
    once(lambda: outputs.check_replaceable(outputs.skipped_beside(path), outputs.SKIPPED))
    return path


@contextmanager
def _unlabelled(images: str | Path, config: "Config") -> Iterator["Collection"]:
    from ncenet.data.collection import collect
    from ncenet.data.images import Decoding
    from ncenet.data.sources import read_unlabelled

    with collect(read_unlabelled(images), images, Decoding.of(config.backbone)) as found:
        yield found
