"""Putting a session's images in categories, once its model is trained. Benchmarks and users' own images come here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ncenet.catalogue import thumbnails
from ncenet.catalogue.classifier import Head, Namer
from ncenet.data.shards import ImageSet
from ncenet.discovery.answers import Answers
from ncenet.discovery.catalogue import Catalogue
from ncenet.discovery.clusters import NONE, group_sums
from ncenet.features.extractor import Context
from ncenet.outputs import printable
from ncenet.runs.catalogue_store import CATALOGUE, CENTRES, GALLERY, IMAGES, CatalogueStore
from ncenet.runs.edit_log import EditLog, SessionEntry
from ncenet.runtime import collectives


class Catalogued(NamedTuple):
    session: SessionEntry
    answers: Answers  # For each of its images alone, as `predict` would now give them.


def catalogue_base(
    context: Context, shelf: CatalogueStore, images: ImageSet, held: np.ndarray, names: Sequence[str], source: str
) -> SessionEntry:
    """Write session 0's files from all its labelled images, of which training did not see those `held`."""
    config, labels = context.config, images.labels
    assert labels is not None
    method = context.load(shelf.run, 0)
    (features,) = context.describe(images, "Session 0: cataloguing", method)

    def work() -> SessionEntry:
        random, smallest = np.random.default_rng([config.seed, 0]), config.discovery.min_images
        namer: Namer = Head(method)
        if not method.has_head():
            namer = Catalogue.fit(features, labels, held, context.frozen_width, smallest, random)
        return _write(context, shelf, None, namer, images, features, labels, names, source).session

    return collectives.on_first_rank(work)


def catalogue_batch(
    context: Context, shelf: CatalogueStore, history: EditLog, images: ImageSet, count: int | None, source: str
) -> Catalogued:
    """Write the files of the session after `history`, with `count` new categories or as many as it finds."""
    config, session = context.config, len(history.sessions)
    method = context.load(shelf.run, session)
    drifted = method.stage.epochs and not method.has_head()
    models = [context.load(shelf.run, session - 1), method] if drifted else [method]
    *before, after = context.describe(images, f"Session {session}: cataloguing", *models)

    def work() -> Catalogued:
        namer: Namer = Head(method)
        labels = None
        if not method.has_head():
            known, random = shelf.catalogue(session - 1), np.random.default_rng([config.seed, session])
            known = known.followed(before[0], after) if drifted else known
            namer, labels = known.extended(after, count, config.discovery.min_images, random)
        names = history.fresh_names(len(namer) - history.ids)
        return _write(context, shelf, history, namer, images, after, labels, names, source)

    return collectives.on_first_rank(work)


def _write(
    context: Context,
    shelf: CatalogueStore,
    history: EditLog | None,
    namer: Namer,
    images: ImageSet,
    features: np.ndarray,
    labels: np.ndarray | None,
    names: Sequence[str],
    source: str,
) -> Catalogued:
    """Without `labels`, each image goes where it is answered."""
    session, answers = len(history.sessions) if history else 0, namer.answer(features)
    labels = answers.categories[:, 0] if labels is None else labels
    if isinstance(namer, Head):
        sums, _ = group_sums(features[:, -namer.method.width :], labels, len(namer))
        shelf.write_arrays(session, CENTRES, {"sums": sums})
    else:
        shelf.write_arrays(session, CATALOGUE, namer.arrays())
    shelf.write_arrays(session, IMAGES, {"digests": images.digests, "categories": labels.astype(np.int32)})
    decoding = context.backbone.augmenter.decoding
    shelf.write_json(session, GALLERY, thumbnails.pick(images, labels, answers, len(namer) - len(names), decoding))
    counts = {id_: count for id_, count in enumerate(np.bincount(labels[labels != NONE]).tolist()) if count}
    step = SessionEntry(source=printable(source), names=list(names), counts=counts, strays=int((labels == NONE).sum()))
    if history and (groups := history.then(step).groups()) != list(range(len(namer))):
        answers = namer.answer(features, np.array(groups))
    return Catalogued(step, answers)
