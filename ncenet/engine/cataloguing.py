"""The catalogue's part of a session, once the encoder is trained. Benchmarks and users' own images both come here."""

from collections.abc import Sequence

import numpy as np

from ncenet import distributed
from ncenet.data.shards import ImageSet
from ncenet.discovery.catalogue import Catalogue
from ncenet.discovery.clusters import NONE
from ncenet.engine import checkpoints, gallery
from ncenet.engine.context import Context
from ncenet.engine.history import History, Session
from ncenet.engine.shelf import CATALOGUE, GALLERY, IMAGES, Shelf
from ncenet.outputs import printable


def catalogue_base(
    context: Context, shelf: Shelf, images: ImageSet, held: np.ndarray, names: Sequence[str], source: str
) -> Session:
    """Write session 0's files from all its labelled images, of which training did not see those `held`."""
    config, labels = context.config, images.labels
    assert labels is not None
    (features,) = context.describe(images, "Session 0: cataloguing", _weights(shelf, 0))

    def work() -> Session:
        random = np.random.default_rng([config.seed, 0])
        catalogue = Catalogue.fit(features, labels, held, context.frozen_width, config.discovery.min_images, random)
        return _write(shelf, 0, catalogue, images, features, labels, list(names), source)

    return distributed.on_first_rank(work)


def catalogue_batch(
    context: Context, shelf: Shelf, history: History, images: ImageSet, count: int | None, source: str
) -> Session:
    """Write the files of the session after `history`, with `count` new categories or as many as it finds."""
    config, session = context.config, len(history.sessions)
    label = f"Session {session}: cataloguing"
    before, after = context.describe(images, label, _weights(shelf, session - 1), _weights(shelf, session))

    def work() -> Session:
        known = shelf.catalogue(session - 1).followed(before, after)
        random = np.random.default_rng([config.seed, session])
        catalogue, labels = known.extended(after, count, config.discovery.min_images, random)
        names = history.fresh_names(len(catalogue) - len(known))
        return _write(shelf, session, catalogue, images, after, labels, names, source)

    return distributed.on_first_rank(work)


def _weights(shelf: Shelf, session: int) -> checkpoints.Weights:
    return checkpoints.load_model(shelf.run.model(session))


def _write(
    shelf: Shelf,
    session: int,
    catalogue: Catalogue,
    images: ImageSet,
    features: np.ndarray,
    labels: np.ndarray,
    names: list[str],
    source: str,
) -> Session:
    shelf.write_arrays(session, CATALOGUE, catalogue.arrays())
    shelf.write_arrays(session, IMAGES, {"digests": images.digests, "categories": labels.astype(np.int32)})
    shelf.write_json(
        session, GALLERY, gallery.pick(images, labels, catalogue.answer(features), len(catalogue) - len(names))
    )
    counts = {id_: count for id_, count in enumerate(np.bincount(labels[labels != NONE]).tolist()) if count}
    return Session(source=printable(source), names=names, counts=counts, strays=int((labels == NONE).sum()))
