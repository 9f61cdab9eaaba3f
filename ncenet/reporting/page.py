"""The HTML report: one file that loads nothing else."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ncenet.catalogue.thumbnails import SHOWN
from ncenet.discovery.clusters import NONE
from ncenet.outputs import REPORT, write_output
from ncenet.reporting import figures
from ncenet.runs.catalogue_store import CONFUSION, GALLERY, CatalogueStore
from ncenet.runs.edit_log import EditLog


def write_page(shelf: CatalogueStore, history: EditLog, path: Path) -> None:
    sessions, groups = history.sessions, history.groups()
    categories = list(history.categories().values())
    last, points = len(sessions) - 1, shelf.points(history)
    cosines = points @ points.T - 3 * np.eye(len(points))

    pictures: dict[tuple[int, str], list[dict[str, Any]]] = defaultdict(list)
    for session in reversed(range(len(sessions))):  # The latest doubts are the ones to look at.
        for picture in shelf.read_json(session, GALLERY):
            stray = picture["category"] == NONE
            shown = pictures[NONE if stray else groups[picture["category"]], picture["kind"]]
            if len(shown) < SHOWN[picture["kind"]] and (session == last or not stray):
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
    if scored := [entry for entry in shelf.run.results()["sessions"] if "classifier" in entry]:
        charts["Accuracy on the test set"] = figures.accuracy(scored)
        counts = np.array(shelf.read_json(scored[-1]["session"], CONFUSION))
        charts["Confusion on the test set"] = figures.confusion(scored[-1]["session"], counts, len(sessions[0].names))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ncenet.reporting", ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template("page.html").render(
        title=shelf.run.path.resolve().name,
        cards=sorted(cards, key=lambda card: -card["category"].session),
        sessions=sessions,
        strays=pictures[NONE, "stray"],
        grid=grid,
        charts=charts,
    )
    write_output(path, (REPORT + page).encode(errors="replace"))
