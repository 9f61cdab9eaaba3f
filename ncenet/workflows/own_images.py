"""Sessions and answers for a user's own images."""

from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np

from ncenet import outputs
from ncenet.catalogue.classifier import saved_namer
from ncenet.catalogue.predictions import Discovery, Prediction, Predictions
from ncenet.catalogue.update import catalogue_base, catalogue_batch
from ncenet.config import Config
from ncenet.data.collection import Collection
from ncenet.data.splitting import hold_out
from ncenet.discovery.answers import Answers
from ncenet.errors import NcenetError
from ncenet.features.extractor import Context
from ncenet.progress import note
from ncenet.runs.catalogue_store import ASSIGNMENTS, CatalogueStore
from ncenet.runs.edit_log import EditLog
from ncenet.runs.metadata import FORMAT
from ncenet.runtime import collectives
from ncenet.training.loop import train_session
from ncenet.workflows.open_run import lock, reopen_run, start_run

ANSWER_IMAGES = 16384
MOST_IMAGES = 200_000  # In one session. Each is compared with all the others.
Answered = dict[bytes, tuple[list[int], list[float], bool]]  # By image: two categories, their confidences, and unknown.


def fit(config: Config, shelf: CatalogueStore, images: Collection, source: str) -> None:
    run = shelf.run
    assert images.labels is not None
    with start_run(config, run, source, images.checksum) as context:
        if collectives.on_first_rank(run.history):
            note(f"{run.path} is already fitted on these images.")
            return
        held = hold_out(images.labels, config.seed_of(0))
        if 0 not in collectives.on_first_rank(run.trained):
            train_session(
                context, run, 0, images[np.flatnonzero(~held)], images[np.flatnonzero(held)], len(images.classes)
            )
        session = catalogue_base(context, shelf, images, held, images.classes, source)
        collectives.on_first_rank(lambda: outputs.write_skipped(shelf.path(0, outputs.SKIPPED_FILE), images.skipped))
        collectives.on_first_rank(lambda: run.save_history(EditLog(format=FORMAT, fixed=1).then(session)))


def discover(
    config: Config, shelf: CatalogueStore, batch: Collection, count: int | None, source: str, out: Path | None
) -> Discovery:
    run, distinct = shelf.run, batch.distinct()
    with lock(run), ExitStack() as stack:
        history = collectives.on_first_rank(shelf.history)
        session = len(history.sessions)
        images = distinct[collectives.on_first_rank(lambda: shelf.unlearnt(distinct.keys, session))]
        if len(images) > MOST_IMAGES:
            raise NcenetError(f"{source} has over {MOST_IMAGES:,} new images. Give them in several batches.")
        if count and 0 < len(images) < 2 * count:
            raise NcenetError(f"{source} has {len(images)} new image(s), too few for {count} new categories.")
        context = stack.enter_context(reopen_run(config, run, batch.checksum))
        if context.kind.has_head() and not count:
            raise NcenetError(f"method={config.method} needs --new 1 or more. To name images, use `ncenet predict`.")
        answered: Answered = {}
        if len(images):
            collectives.on_first_rank(lambda: shelf.begin(session, images.checksum + (f" {count}" if count else "")))
            if session not in collectives.on_first_rank(run.trained):
                train_session(context, run, session, images, None, count)
            step, answers = catalogue_batch(context, shelf, history, images, count, source)
            history, answered = history.then(step), _by_image(images, answers)
        predictions = _answer(context, shelf, history, batch, answered)
        assignments = shelf.path(session, ASSIGNMENTS) if len(images) else None

        def commit() -> None:
            for path in filter(None, (assignments, out)):
                predictions.write(path)
            if len(images):
                run.save_history(history)

        collectives.on_first_rank(commit)
    new = [category for category in history.categories().values() if category.session == session]
    repeats = len(batch) - len(images)
    return Discovery(session if len(images) else None, new, repeats, predictions, out or assignments)


def predict(config: Config, shelf: CatalogueStore, images: Collection) -> Predictions:
    with reopen_run(config, shelf.run, images.checksum) as context:
        context.feed.stop_caching()
        history = collectives.on_first_rank(shelf.history)
        if len(history.sessions) < history.fixed:
            note(f"The benchmark is unfinished. These are the answers of session {len(history.sessions) - 1}.")
        return _answer(context, shelf, history, images, {})


def _answer(
    context: Context, shelf: CatalogueStore, history: EditLog, images: Collection, answered: Answered
) -> Predictions:
    """Only what is not `answered` is encoded, and one of several copies."""
    keys = images.keys.tolist()
    left = np.array(list({key: index for index, key in enumerate(keys) if key not in answered}.values()))
    if len(left):
        method, groups = context.load(shelf.run, len(history.sessions) - 1), np.array(history.groups())
        namer = cache(lambda: saved_namer(shelf, method))

        def answer(part: Collection) -> Answered:
            (features,) = context.describe(part, "Naming images", method)
            return _by_image(part, collectives.on_first_rank(lambda: namer().answer(features, groups)))

        collectives.on_first_rank(lambda: len(namer()))  # A damaged catalogue is found before the long part.
        for start in range(0, len(left), ANSWER_IMAGES):
            answered |= answer(images[left[start : start + ANSWER_IMAGES]])
    names = {id_: category.name for id_, category in history.categories().items()}
    rows = [
        Prediction(path, names[best], sure, names[second], next_sure, unknown, best)
        for path, ((best, second), (sure, next_sure), unknown) in zip(
            images.origins, map(answered.__getitem__, keys), strict=True
        )
    ]
    return Predictions(rows, images.skipped)


def _by_image(images: Collection, answers: Answers) -> Answered:
    columns = answers.categories, answers.confidences.astype(float).round(4), answers.unknown
    return dict(zip(images.keys.tolist(), zip(*(column.tolist() for column in columns), strict=True), strict=True))
