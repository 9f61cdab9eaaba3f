"""Sessions and answers for a user's own images."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ncenet import distributed, outputs
from ncenet.config import Config
from ncenet.data.collection import Collection
from ncenet.data.splitting import hold_out
from ncenet.engine.cataloguing import catalogue_base, catalogue_batch
from ncenet.engine.context import Context
from ncenet.engine.history import History
from ncenet.engine.loop import train_session
from ncenet.engine.naming import Head
from ncenet.engine.opening import lock, reopen_run, start_run
from ncenet.engine.predictions import Discovery, Prediction, Predictions
from ncenet.engine.run_folder import FORMAT
from ncenet.engine.shelf import ASSIGNMENTS, SKIPPED, Shelf
from ncenet.errors import NcenetError
from ncenet.progress import note

ANSWER_IMAGES = 16384
MOST_IMAGES = 200_000  # In one session. Each is compared with all the others.


def fit(config: Config, shelf: Shelf, images: Collection, source: str) -> None:
    run = shelf.run
    assert images.labels is not None
    with start_run(config, run, source, images.checksum) as context:
        if distributed.on_first_rank(run.history):
            note(f"{run.path} is already fitted on these images.")
            return
        held = hold_out(images.labels, config.seed_of(0))
        if 0 not in distributed.on_first_rank(run.trained):
            train_session(
                context, run, 0, images[np.flatnonzero(~held)], images[np.flatnonzero(held)], len(images.classes)
            )
        session = catalogue_base(context, shelf, images, held, images.classes, source)
        distributed.on_first_rank(lambda: outputs.write_skipped(shelf.path(0, SKIPPED), images.skipped))
        distributed.on_first_rank(lambda: run.save_history(History(format=FORMAT, fixed=1).then(session)))


def discover(
    config: Config, shelf: Shelf, batch: Collection, count: int | None, source: str, out: Path | None
) -> Discovery:
    run, distinct = shelf.run, batch.distinct()
    with lock(run), ExitStack() as stack:
        history = distributed.on_first_rank(shelf.history)
        session = len(history.sessions)
        images = distinct[distributed.on_first_rank(lambda: shelf.unlearnt(distinct.keys, session))]
        if len(images) > MOST_IMAGES:
            raise NcenetError(f"{source} has over {MOST_IMAGES:,} new images. Give them in several batches.")
        if count and 0 < len(images) < 2 * count:
            raise NcenetError(f"{source} has {len(images)} new image(s), too few for {count} new categories.")
        context = stack.enter_context(reopen_run(config, run, batch.checksum))
        if context.kind.has_head() and not count:
            raise NcenetError(f"method={config.method} needs --new 1 or more. To name images, use `ncenet predict`.")
        if len(images):
            distributed.on_first_rank(lambda: shelf.begin(session, images.checksum + (f" {count}" if count else "")))
            if session not in distributed.on_first_rank(run.trained):
                train_session(context, run, session, images, None, count)
            history = history.then(catalogue_batch(context, shelf, history, images, count, source))
        predictions = _answer(context, shelf, history, batch)
        assignments = shelf.path(session, ASSIGNMENTS) if len(images) else None

        def commit() -> None:
            for path in filter(None, (assignments, out)):
                predictions.write(path)
            if len(images):
                run.save_history(history)

        distributed.on_first_rank(commit)
    new = [category for category in history.categories().values() if category.session == session]
    repeats = len(batch) - len(images)
    return Discovery(session if len(images) else None, new, repeats, predictions, out or assignments)


def predict(config: Config, shelf: Shelf, images: Collection) -> Predictions:
    with reopen_run(config, shelf.run, images.checksum) as context:
        context.feed.stop_caching()
        history = distributed.on_first_rank(shelf.history)
        if len(history.sessions) < history.fixed:
            note(f"The benchmark is unfinished. These are the answers of session {len(history.sessions) - 1}.")
        return _answer(context, shelf, history, images)


def _answer(context: Context, shelf: Shelf, history: History, images: Collection) -> Predictions:
    session, groups = len(history.sessions) - 1, np.array(history.groups())
    names = {id_: category.name for id_, category in history.categories().items()}
    method = context.load(shelf.run, session)
    namer = Head(method) if method.has_head() else distributed.on_first_rank(lambda: shelf.catalogue(session))
    rows = []
    for start in range(0, len(images), ANSWER_IMAGES):
        part = images[np.arange(len(images))[start : start + ANSWER_IMAGES]]
        answers = namer.answer(context.describe(part, "Naming images", method)[0], groups)
        columns = answers.categories, answers.confidences.astype(float).round(4), answers.unknown
        rows += [
            Prediction(path, names[best], sure, names[second], next_sure, unknown, best)
            for path, (best, second), (sure, next_sure), unknown in zip(
                part.origins, *(column.tolist() for column in columns), strict=True
            )
        ]
    return Predictions(rows, images.skipped)
