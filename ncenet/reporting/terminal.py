"""Tables for the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ncenet.progress import is_first_rank

if TYPE_CHECKING:
    from ncenet.catalogue.predictions import Discovery, Predictions
    from ncenet.data.manifest import Manifest
    from ncenet.features.token_cache import StoreSummary
    from ncenet.runs.edit_log import Category

STORE_KEYS = (
    "backbone",
    "size",
    "crop",
    "kind",
    "whole",
    "displayed",
    "trained_blocks",
    "precision",
    "device",
    "compiled",
)
INCD = {"all": "All", "old": "Old", "new_j": "New-J", "new_n": "New-N"}
SCORES = {"all": "All", "old": "Old", "new": "New", "old_separate": "Old*", "new_separate": "New*"}


def show(content: str | Table) -> None:
    """Print from the first rank. Users' text is never read as markup."""
    if is_first_rank():
        Console(markup=False, emoji=False, highlight=False).print(content, soft_wrap=isinstance(content, str))


def show_results(results: Mapping[str, Any]) -> None:
    rows = [
        [entry["session"], entry["classes"], *(_percent(entry["kmeans"][name]) for name in SCORES)]
        for entry in results["sessions"]
    ]
    show("k-means accuracy on the test set, in percent")
    _table(["Session", "Classes", *SCORES.values()], rows)
    show("* Matched to the classes within that group alone. All, Old and New share one matching.")
    if named := [entry for entry in results["sessions"] if "classifier" in entry]:
        show("\nThe classifier's accuracy, with each test image classified alone")
        _table(
            ["Session", "Classes", "Categories", "All", "Old", "New"],
            (
                [entry["session"], entry["classes"], entry["classifier"]["categories"]]
                + [_percent(entry["classifier"][name]) for name in ("all", "old", "new")]
                for entry in named
            ),
        )
    if joint := [entry for entry in results["sessions"] if "incd" in entry]:
        show("\nFRoST's metrics: the joint head (J) under the matching of each session's own head (N)")
        _table(
            ["Session", *INCD.values()],
            ([entry["session"], *(_percent(entry["incd"][name]) for name in INCD)] for entry in joint),
        )


def show_categories(categories: Iterable["Category"]) -> None:
    _table(["Category", "Id", "Session", "Images"], ([one.name, one.id, one.session, one.images] for one in categories))


def show_discovery(discovery: "Discovery") -> None:
    if discovery.session is None:
        show("The run has met all these images before, so it is unchanged. To do a session again, `undo` it first.")
    else:
        count = len(discovery.new)
        show(f"Session {discovery.session} found {count or 'no'} new {'category' if count == 1 else 'categories'}.")
        if count:
            show_categories(discovery.new)
        if discovery.repeats:
            show(
                f"{discovery.repeats} image(s) are copies or were in an earlier session, so they were not learnt again."
            )
    show_predictions(discovery.predictions, discovery.assignments)


def show_predictions(predictions: "Predictions", place: Path | None) -> None:
    placed = [row.category_id for row in predictions.rows if not row.unknown]
    show(
        f"{len(predictions.rows)} image(s): {len(placed)} in {len(set(placed))} categories, and "
        f"{len(predictions.rows) - len(placed)} marked unknown. {len(predictions.skipped)} file(s) skipped."
    )
    if place:
        show(f"Wrote {place}.")


def show_manifest(manifest: "Manifest") -> None:
    _table(
        ["Split", "Images", "Shards", "Labelled"],
        (
            [name, split.count, len(split.shards), "no" if split.labels is None else "yes"]
            for name, split in sorted(manifest.splits.items(), key=lambda item: not item[0].startswith("session"))
        ),
    )


def show_cache(root: Path, stores: Sequence["StoreSummary"], cleared: bool) -> None:
    size = f"{sum(store.size for store in stores) / 1e9:.2f} GB"
    show(f"Cleared {size} from {root}." if cleared else f"The token cache in {root} holds {size}.")
    for store in () if cleared else stores:
        about = store.about | store.about.get("preprocessing", {})
        model = " ".join(f"{key}={about[key]}" for key in STORE_KEYS if key in about)
        show(f"  {store.folder.name}  {store.size / 1e9:6.2f} GB  {store.views:7d} views  {model}")


def show_benchmark(title: str, rows: Mapping[str, Mapping[str, float]], remarks: Sequence[str]) -> None:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    show(f"\n{title}")
    _table(["", *columns], ([case, *map(_figure, map(row.get, columns))] for case, row in rows.items()))
    for remark in remarks:
        show(remark)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = (
        Column(header, justify="right" if position else "left", overflow="fold")
        for position, header in enumerate(headers)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    show(table)
