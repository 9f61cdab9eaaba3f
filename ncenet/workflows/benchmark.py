"""`train`: each session of a benchmark in turn is trained, added to the catalogue, and scored."""

from pathlib import Path

import numpy as np

from ncenet.catalogue.classifier import classifier_for
from ncenet.catalogue.update import CatalogueUpdate
from ncenet.config import Config
from ncenet.data.manifest import Manifest, session_split
from ncenet.data.shards import ImageSet
from ncenet.data.splitting import hold_out
from ncenet.errors import NcenetError
from ncenet.methods.registry import find_method
from ncenet.progress import note
from ncenet.runs.catalogue_store import CatalogueStore
from ncenet.runs.edit_log import EditLog
from ncenet.runs.store import RunStore
from ncenet.training.loop import train_session
from ncenet.workflows.evaluate import score_session
from ncenet.workflows.open_run import Encoders, start_run


def train_sessions(
    config: Config, run: RunStore, data: Path, manifest: Manifest, sessions: list[int], base: RunStore | None
) -> None:
    protocol = manifest.protocol
    if protocol.sessions and not protocol.new_classes and classifier_for(find_method(config)).needs_count:
        raise NcenetError(f"method={config.method} needs new classes in each session, and {data} has none.")
    # Every shard is checked before any work. Those of finished sessions are not opened, and may be gone.
    trained, catalogued = run.trained_sessions(), run.catalogued_sessions()
    images: dict[int, list[ImageSet]] = {}
    for session in sessions:
        try:
            if session not in catalogued:
                splits = [session_split(session)] + ["validation"] * (session == 0)
                images[session] = [ImageSet(data, manifest.splits[split]) for split in splits]
        except NcenetError as error:
            if session not in trained:
                raise
            note(f"The run has no catalogue from session {session} on, as that needs the session's images. {error}")
    test = ImageSet(data, manifest.splits["test"])

    with start_run(config, run, str(data.resolve()), manifest.checksum, manifest.benchmark(data), base) as encoders:
        for session in sessions:
            if session not in run.trained_sessions():
                validation, count = None if session else images[session][1], _count(config, manifest, session)
                train_session(*encoders, run, session, images[session][0], validation, count)
            if session in images and session == len(run.catalogued_sessions()):
                _update_catalogue(encoders, run, manifest, session, *images.pop(session))
            entry = score_session(encoders, run, manifest, test, session, config.seed, save=True)
            figures = [f"k-means All {entry['kmeans']['all']:.2f}"]
            if scores := entry.get("classifier"):
                figures.append(f"classifier All {scores['all']:.2f} with {scores['categories']} categories")
            note(f"Session {session}: {', '.join(figures)}")


def _count(config: Config, manifest: Manifest, session: int) -> int | None:
    """Return how many classes a session adds, or None if it must estimate that."""
    return None if session and config.discovery.count != "given" else len(manifest.sessions[session].new_classes)


def _update_catalogue(
    encoders: Encoders,
    run: RunStore,
    manifest: Manifest,
    session: int,
    images: ImageSet,
    validation: ImageSet | None = None,
) -> None:
    log = run.edit_log() or EditLog(fixed=len(manifest.sessions))
    everything = images if validation is None else images + validation
    update = CatalogueUpdate(*encoders, CatalogueStore(run), log, everything, session_split(session))
    if validation is None:
        log, _ = update.add_unlabelled(_count(encoders.models.config, manifest, session))
    else:
        assert images.labels is not None
        held_out = np.arange(len(everything)) >= len(images) if len(validation) else hold_out(images.labels, 0)
        log = update.add_labelled(held_out, [manifest.classes[label] for label in manifest.sessions[0].new_classes])
    run.save_edit_log(log)
