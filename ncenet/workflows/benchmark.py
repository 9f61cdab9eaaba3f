"""A whole benchmark: each session in turn, trained, catalogued and then scored."""

from pathlib import Path

import numpy as np

from ncenet.catalogue.update import catalogue_base, catalogue_batch
from ncenet.config import Config
from ncenet.data.manifest import Manifest, session_split
from ncenet.data.shards import ImageSet
from ncenet.data.splitting import hold_out
from ncenet.errors import NcenetError
from ncenet.features.extractor import Context
from ncenet.methods.registry import load_method
from ncenet.progress import note
from ncenet.runs.catalogue_store import CatalogueStore
from ncenet.runs.edit_log import EditLog
from ncenet.runs.metadata import FORMAT
from ncenet.runs.store import Results, RunStore
from ncenet.runtime import collectives
from ncenet.training.loop import train_session
from ncenet.workflows.evaluate import score_session
from ncenet.workflows.open_run import reopen_run, start_run


def train_sessions(
    config: Config, run: RunStore, data: Path, manifest: Manifest, sessions: list[int], lender: RunStore | None
) -> None:
    if manifest.protocol.sessions and not manifest.protocol.new_classes and load_method(config).has_head():
        raise NcenetError(f"method={config.method} needs new classes in each session, and {data} has none.")
    # Every shard is checked before any work. Those of finished sessions are not opened, and may be gone.
    trained, catalogued = collectives.on_first_rank(lambda: (run.trained(), run.catalogued()))
    images: dict[int, list[ImageSet]] = {}
    for session in sessions:
        try:
            if session >= catalogued:
                splits = [session_split(session)] + ["validation"] * (session == 0)
                images[session] = [ImageSet(data, manifest.splits[split]) for split in splits]
        except NcenetError as error:
            if session not in trained:
                raise
            note(f"The run has no catalogue from session {session} on, as that needs the session's images. {error}")
    test = ImageSet(data, manifest.splits["test"])

    with start_run(config, run, str(data.resolve()), manifest.checksum, manifest.benchmark(data), lender) as context:
        for session in sessions:
            if session not in collectives.on_first_rank(run.trained):
                validation, count = None if session else images[session][1], _count(config, manifest, session)
                train_session(context, run, session, images[session][0], validation, count)
            if session in images and session == collectives.on_first_rank(run.catalogued):
                _catalogue(context, run, manifest, session, *images.pop(session))
            entry = score_session(context, run, manifest, test, session, config.seed, record=True)
            figures = [f"k-means All {entry['kmeans']['all']:.2f}"]
            if scores := entry.get("classifier"):
                figures.append(f"classifier All {scores['all']:.2f} with {scores['categories']} categories")
            note(f"Session {session}: {', '.join(figures)}")


def rescore_sessions(config: Config, run: RunStore, data: Path, manifest: Manifest, seed: int) -> Results:
    test = ImageSet(data, manifest.splits["test"])
    sessions = [session for session in collectives.on_first_rank(run.trained) if session < len(manifest.sessions)]
    with reopen_run(config, run, manifest.checksum) as context:
        entries = [score_session(context, run, manifest, test, session, seed, record=False) for session in sessions]
    return collectives.on_first_rank(run.results) | {"sessions": entries}


def _count(config: Config, manifest: Manifest, session: int) -> int | None:
    """How many classes a session adds, if it may know."""
    return None if session and config.discovery.count != "given" else len(manifest.sessions[session].new_classes)


def _catalogue(
    context: Context,
    run: RunStore,
    manifest: Manifest,
    session: int,
    images: ImageSet,
    validation: ImageSet | None = None,
) -> None:
    history = collectives.on_first_rank(run.history) or EditLog(format=FORMAT, fixed=len(manifest.sessions))
    new_classes, source = manifest.sessions[session].new_classes, session_split(session)
    if validation is None:
        count = _count(context.config, manifest, session)
        step = catalogue_batch(context, CatalogueStore(run), history, images, count, source).session
    else:
        assert images.labels is not None
        held = (
            np.arange(len(images) + len(validation)) >= len(images) if len(validation) else hold_out(images.labels, 0)
        )
        names = [manifest.classes[label] for label in new_classes]
        step = catalogue_base(context, CatalogueStore(run), images + validation, held, names, source)
    collectives.on_first_rank(lambda: run.save_history(history.then(step)))
