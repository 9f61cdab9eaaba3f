"""Scoring a saved session on the test set. No other part of the engine sees test images."""

from contextlib import closing
from typing import Any

import numpy as np

from ncenet.catalogue.classifier import Head, saved_namer
from ncenet.data.manifest import Manifest
from ncenet.data.shards import ImageSet
from ncenet.evaluation import clustering, incd
from ncenet.evaluation.kmeans import kmeans
from ncenet.features.extractor import Context
from ncenet.runs.catalogue_store import CONFUSION, CatalogueStore
from ncenet.runs.store import RunStore
from ncenet.runs.tracking import THUMBNAIL, EventLog, write_projector
from ncenet.runtime import collectives

PROJECTOR_POINTS = 2000


def score_session(
    context: Context, run: RunStore, manifest: Manifest, test: ImageSet, session: int, seed: int, *, record: bool
) -> dict[str, Any]:
    """The session's entry for results.json. With `record`, write it there and to TensorBoard."""
    assert test.labels is not None
    classes, base_classes = manifest.protocol.classes_seen(session), manifest.protocol.base_classes
    indices = np.flatnonzero(test.labels < classes)
    labels = test.labels[indices]
    method, shelf = context.load(run, session), CatalogueStore(run)
    (described,) = context.describe(test[indices], f"Session {session}: testing", method)
    features = np.ascontiguousarray(described[:, -method.width :])

    def work() -> dict[str, Any]:
        restarts, count = context.config.evaluation.restarts, context.config.evaluation.seeds
        draws = [kmeans(features, classes, (seed * count + draw) % 2**32, restarts) for draw in range(count)]
        scores = clustering.mean_scores([clustering.score(draw, labels, classes, base_classes) for draw in draws])
        entry: dict[str, Any] = {"session": session, "classes": classes, "test_images": len(labels), "kmeans": scores}
        if session < run.catalogued():
            namer = saved_namer(shelf, method)
            answers, size = namer.answer(described).categories[:, 0], max(classes, len(namer))
            named = clustering.score(answers, labels, size, base_classes)
            entry["classifier"] = {name: named[name] for name in ("all", "old", "new")} | {"categories": len(namer)}
            if isinstance(namer, Head) and (alone := namer.clusters(described)):
                entry["incd"] = incd.score(answers, alone, labels, method.classes)
            if record:
                counts = clustering.confusion(labels, clustering.match(answers, labels, size), size)[:classes]
                shelf.write_json(session, CONFUSION, counts.tolist())
        if record:
            matched = clustering.match(draws[0], labels, classes)
            with closing(EventLog(run.board())) as board:
                for kind in ("kmeans", "classifier", "incd"):
                    figures = entry.get(kind, {}).items()
                    board.scalars(session, {f"{kind}/{name}": value for name, value in figures if name != "steps"})
                board.confusion(session, clustering.confusion(labels, matched, classes), base_classes)
            shown = slice(PROJECTOR_POINTS)  # The test set is shuffled.
            columns = {
                "class": [manifest.classes[label] for label in labels[shown]],
                "cluster": [manifest.classes[label] for label in matched[shown]],
                "group": ["old" if label < base_classes else "new" for label in labels[shown]],
            }
            decoding = context.backbone.augmenter.decoding._replace(short_side=THUMBNAIL)
            pictures = [test.pixels(index, decoding) for index in indices[shown]]
            write_projector(run.board(session), features[shown], columns, pictures)
            run.add_result(entry)
        return entry

    return collectives.on_first_rank(work)
