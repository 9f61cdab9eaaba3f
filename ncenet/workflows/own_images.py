"""`fit`, `discover` and `predict` on a user's own images."""

from pathlib import Path

import numpy as np

from ncenet import outputs
from ncenet.catalogue.classifier import classifier_for
from ncenet.catalogue.predictions import Discovery, Predictions
from ncenet.catalogue.predictor import AnswersByImage, Predictor, by_image
from ncenet.catalogue.update import CatalogueUpdate
from ncenet.config import Config
from ncenet.data.collection import Collection
from ncenet.data.splitting import hold_out
from ncenet.errors import NcenetError
from ncenet.progress import note
from ncenet.runs.catalogue_store import ASSIGNMENTS, CatalogueStore
from ncenet.runs.edit_log import EditLog
from ncenet.training.loop import train_session
from ncenet.workflows.open_run import reopen_run, start_run

MOST_IMAGES = 200_000  # A session compares each of its images with all the others.


def fit(config: Config, store: CatalogueStore, images: Collection, source: str) -> None:
    run = store.run
    assert images.labels is not None
    with start_run(config, run, source, images.checksum) as (models, extractor):
        if run.edit_log():
            note(f"{run.path} is already fitted on these images.")
            return
        held_out = hold_out(images.labels, config.seed_of(0))
        if 0 not in run.trained_sessions():
            training, validation = images[np.flatnonzero(~held_out)], images[np.flatnonzero(held_out)]
            train_session(models, extractor, run, 0, training, validation, len(images.classes))
        update = CatalogueUpdate(models, extractor, store, EditLog(fixed=1), images, source)
        log = update.add_labelled(held_out, images.classes)
        outputs.write_skipped(run.session_file(0, outputs.SKIPPED_FILE), images.skipped)
        run.save_edit_log(log)


def discover(
    config: Config, store: CatalogueStore, batch: Collection, count: int | None, source: str, out: Path | None
) -> Discovery:
    run, distinct = store.run, batch.distinct()
    with run.lock():
        log = store.edit_log()
        session = len(log.sessions)
        images = distinct[store.not_yet_learnt(distinct.keys, session)]
        if len(images) > MOST_IMAGES:
            raise NcenetError(f"{source} has over {MOST_IMAGES:,} new images. Give them in several batches.")
        if count and 0 < len(images) < 2 * count:
            raise NcenetError(f"{source} has {len(images)} new image(s), too few for {count} new categories.")
        with reopen_run(config, run, batch.checksum) as (models, extractor):
            if classifier_for(models.method_class).needs_count and not count:
                raise NcenetError(
                    f"method={config.method} needs --new 1 or more. To classify images, use `ncenet predict`."
                )
            answered: AnswersByImage = {}
            if len(images):
                store.begin_session(session, images.checksum + (f" {count}" if count else ""))
                if session not in run.trained_sessions():
                    train_session(models, extractor, run, session, images, None, count)
                log, answers = CatalogueUpdate(models, extractor, store, log, images, source).add_unlabelled(count)
                answered = by_image(images, answers)
            predictions = Predictor(models, extractor, store, log).predict(batch, answered)
        assignments = run.session_file(session, ASSIGNMENTS) if len(images) else None
        for path in filter(None, (assignments, out)):
            predictions.write(path)
        if len(images):
            run.save_edit_log(log)
    new = [category for category in log.categories().values() if category.session == session]
    return Discovery(session if len(images) else None, new, len(batch) - len(images), predictions, out or assignments)


def predict(config: Config, store: CatalogueStore, images: Collection) -> Predictions:
    with reopen_run(config, store.run, images.checksum) as (models, extractor):
        extractor.loader.stop_caching()
        return Predictor.newest(models, extractor, store).predict(images)
