"""Scoring a benchmark's saved sessions on its test set. No other module sees the test images."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ncenet.catalogue.classifier import classifier_for
from ncenet.config import Config
from ncenet.data.images import Decoding
from ncenet.data.manifest import Manifest
from ncenet.data.shards import ImageSet
from ncenet.evaluation import clustering, incd
from ncenet.evaluation.kmeans import kmeans
from ncenet.features.parts import TRAINED, Features
from ncenet.methods import Method
from ncenet.runs.catalogue_store import CatalogueStore
from ncenet.runs.store import Results, RunStore
from ncenet.runs.tracking import THUMBNAIL, EventLog, write_projector
from ncenet.runtime.first_rank import on_first_rank
from ncenet.workflows.open_run import Encoders, reopen_run

PROJECTOR_POINTS = 2000
Entry = dict[str, Any]  # One session of results.json.


def rescore_sessions(config: Config, run: RunStore, data: Path, manifest: Manifest, seed: int) -> Results:
    test = ImageSet(data, manifest.splits["test"])
    sessions = [session for session in run.trained_sessions() if session < len(manifest.sessions)]
    with reopen_run(config, run, manifest.checksum) as encoders:
        entries = [score_session(encoders, run, manifest, test, session, seed, save=False) for session in sessions]
    return run.results() | {"sessions": entries}


def score_session(
    encoders: Encoders, run: RunStore, manifest: Manifest, test: ImageSet, session: int, seed: int, *, save: bool
) -> Entry:
    """Return the session's scores on the classes seen so far. With `save`, write them to the run folder too."""
    assert test.labels is not None
    images = test[np.flatnonzero(test.labels < manifest.protocol.classes_seen(session))]
    assert images.labels is not None
    method, parts = encoders.models.load(run, session), classifier_for(encoders.models.method_class).parts
    (features,) = encoders.extractor.extract([method.tail], images, f"Session {session}: testing", parts)
    return _Scoring(run, manifest, session, method, images, images.labels, features).entry(seed, save)


@dataclass(frozen=True)
class _Scoring:
    run: RunStore
    manifest: Manifest
    session: int
    method: Method
    images: ImageSet
    labels: np.ndarray
    features: Features

    @property
    def classes(self) -> int:
        return self.manifest.protocol.classes_seen(self.session)

    @property
    def base_classes(self) -> int:
        return self.manifest.protocol.base_classes

    @on_first_rank
    def entry(self, seed: int, save: bool) -> Entry:
        points, settings = np.ascontiguousarray(self.features.part(TRAINED)), self.method.config.evaluation
        seeds = ((seed * settings.seeds + draw) % 2**32 for draw in range(settings.seeds))
        draws = [kmeans(points, self.classes, one, settings.restarts) for one in seeds]
        scores = [clustering.score(draw, self.labels, self.classes, self.base_classes) for draw in draws]
        entry: Entry = {"session": self.session, "classes": self.classes, "test_images": len(self.labels)}
        entry["kmeans"] = clustering.mean_scores(scores)
        if self.session in self.run.catalogued_sessions():
            entry |= self._classifier_scores(save)
        if save:
            self._log_to_tensorboard(entry, points, clustering.match(draws[0], self.labels, self.classes))
            self.run.add_result(entry)
        return entry

    def _classifier_scores(self, save: bool) -> Entry:
        store, labels = CatalogueStore(self.run), self.labels
        classifier = classifier_for(type(self.method)).load(self.method, store, self.session)
        answers, size = classifier.score(self.features).rank().categories[:, 0], max(self.classes, len(classifier))
        scores = clustering.score(answers, labels, size, self.base_classes)
        entry = {"classifier": {name: scores[name] for name in ("all", "old", "new")} | {"categories": len(classifier)}}
        if clusters := classifier.session_clusters(self.features):
            entry["incd"] = incd.score(answers, clusters, labels, self.method.classes)
        if save:
            counts = clustering.confusion(labels, clustering.match(answers, labels, size), size)
            store.save_confusion(self.session, counts[: self.classes])
        return entry

    def _log_to_tensorboard(self, entry: Entry, points: np.ndarray, matched: np.ndarray) -> None:
        """`matched` is the class that each image's k-means cluster was matched to."""
        with closing(EventLog(self.run.tensorboard())) as events:
            for kind in ("kmeans", "classifier", "incd"):
                figures = entry.get(kind, {}).items()
                events.scalars({self.session: {f"{kind}/{name}": value for name, value in figures if name != "steps"}})
            events.confusion(self.session, clustering.confusion(self.labels, matched, self.classes), self.base_classes)
        shown, names = range(min(PROJECTOR_POINTS, len(points))), self.manifest.classes  # The test set is shuffled.
        columns = {
            "class": [names[label] for label in self.labels[shown]],
            "cluster": [names[label] for label in matched[shown]],
            "group": ["old" if label < self.base_classes else "new" for label in self.labels[shown]],
        }
        decoding = Decoding.of(self.method.config.backbone)._replace(short_side=THUMBNAIL)
        pictures = [self.images.pixels(index, decoding) for index in shown]
        write_projector(self.run.tensorboard(self.session), points[shown], columns, pictures)
