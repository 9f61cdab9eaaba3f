"""The HTML report: one file that loads nothing else."""

from collections import defaultdict
from pathlib import Path

import jinja2
import numpy as np

from ncenet.catalogue.thumbnails import SHOWN
from ncenet.discovery.clusters import NONE, group_sums
from ncenet.discovery.whitening import unit
from ncenet.outputs import REPORT, write_output
from ncenet.reporting import figures
from ncenet.runs.catalogue_store import CatalogueStore, Thumbnail
from ncenet.runs.edit_log import EditLog
from ncenet.runtime.first_rank import on_first_rank


@on_first_rank
def write_page(store: CatalogueStore, log: EditLog, path: Path) -> None:
    sessions, merged_into = log.sessions, log.merged_into()
    categories = list(log.categories().values())
    last, points = len(sessions) - 1, _category_points(store, log)
    cosines = points @ points.T - 3 * np.eye(len(points))

    pictures: dict[tuple[int, str], list[Thumbnail]] = defaultdict(list)
    for session in reversed(range(len(sessions))):  # The newest doubtful images matter most.
        for picture in store.thumbnails(session):
            outlier = picture.category == NONE
            shown = pictures[NONE if outlier else merged_into[picture.category], picture.kind]
            if len(shown) < SHOWN[picture.kind] and (session == last or not outlier):
                shown.append(picture)

    grid, cells = figures.lay_out(points)
    cards = [
        {
            "category": category,
            "nearest": categories[row.argmax()],
            "similarity": row.max(),
            "typical": pictures[category.id, "typical"],
            "doubtful": pictures[category.id, "doubtful"],
            "cell": cell,
        }
        for category, row, cell in zip(categories, cosines, cells, strict=True)
    ]
    charts = {"Growth": figures.growth(sessions)}
    if scored := [entry for entry in store.run.results()["sessions"] if "classifier" in entry]:
        charts["Accuracy on the test set"] = figures.accuracy(scored)
        counts = store.confusion(scored[-1]["session"])
        charts["Confusion on the test set"] = figures.confusion(scored[-1]["session"], counts, len(sessions[0].names))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ncenet.reporting", ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template("page.html").render(
        title=store.run.path.resolve().name,
        cards=sorted(cards, key=lambda card: -card["category"].session),
        sessions=sessions,
        outliers=pictures[NONE, "outlier"],
        grid=grid,
        charts=charts,
    )
    write_output(path, (REPORT + page).encode(errors="replace"))


def _category_points(store: CatalogueStore, log: EditLog) -> np.ndarray:
    """Return a unit vector for each category, in order. It is zero for a category that has no image."""
    last = len(log.sessions) - 1
    ids, rows = np.unique(log.merged_into(), return_inverse=True)
    if parts := [sums for session in range(last + 1) if (sums := store.feature_sums(session)) is not None]:
        owners = np.concatenate([rows[: len(part)] for part in parts])
        return unit(group_sums(np.concatenate(parts), owners, len(ids))[0])
    catalogue = store.catalogue(last)
    prototypes, owners = catalogue.prototypes, rows[catalogue.prototypes.owners]
    sums, _ = group_sums(prototypes.means * prototypes.counts[:, None], owners, len(ids))
    return catalogue.covariance.space.points(sums / np.bincount(owners, prototypes.counts)[:, None])
