"""Updating a run's classifier with a session's images, once the session's model is trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ncenet.catalogue.classifier import Classifier, Learnt, classifier_for
from ncenet.catalogue.thumbnails import pick_thumbnails
from ncenet.data.shards import ImageSet
from ncenet.discovery.answers import Answers
from ncenet.discovery.clusters import NONE
from ncenet.features.extractor import Extractor
from ncenet.features.parts import Features
from ncenet.methods import Method
from ncenet.outputs import printable
from ncenet.runs.catalogue_store import CatalogueStore
from ncenet.runs.edit_log import EditLog, SessionEntry
from ncenet.runs.session_models import SessionModels
from ncenet.runtime.first_rank import on_first_rank


@dataclass(frozen=True)
class CatalogueUpdate:
    """Adds the session after those in `log`. All ranks compute the features, and the first one does the rest.

    Both methods write the session's files and return the longer log. The session counts once the caller saves that.
    """

    models: SessionModels
    extractor: Extractor
    store: CatalogueStore
    log: EditLog
    images: ImageSet
    source: str  # Where the images came from, for the log.

    def add_labelled(self, held_out: np.ndarray, names: Sequence[str]) -> EditLog:
        """Add session 0. `held_out` marks the images that training did not see."""
        method = self.models.load(self.store.run, 0)
        (features,) = self._extract(method)
        return self._fit(method, features, held_out, names)

    def add_unlabelled(self, count: int | None) -> tuple[EditLog, Answers]:
        """Add `count` new categories, or as many as are found. Also return what `predict` would now answer."""
        method = self.models.load(self.store.run, self._session)
        trained = method.session == self._session and method.stage.epochs
        if trained and self._classifier_class.follows_drift:
            before, features = self._extract(self.models.load(self.store.run, self._session - 1), method)
            return self._update(method, features, before, count)
        (features,) = self._extract(method)
        return self._update(method, features, None, count)

    @property
    def _session(self) -> int:
        return len(self.log.sessions)

    @property
    def _classifier_class(self) -> type[Classifier]:
        return classifier_for(self.models.method_class)

    def _random(self) -> np.random.Generator:
        return np.random.default_rng([self.models.config.seed, self._session])

    def _extract(self, *methods: Method) -> list[Features]:
        tails, label = [method.tail for method in methods], f"Session {self._session}: encoding"
        return self.extractor.extract(tails, self.images, label, self._classifier_class.parts)

    @on_first_rank
    def _fit(self, method: Method, features: Features, held_out: np.ndarray, names: Sequence[str]) -> EditLog:
        assert self.images.labels is not None
        learnt = self._classifier_class.fit(method, features, self.images.labels, held_out, self._random())
        return self._save(learnt, features, names)

    @on_first_rank
    def _update(
        self, method: Method, features: Features, before: Features | None, count: int | None
    ) -> tuple[EditLog, Answers]:
        known = self._classifier_class.load(method, self.store, self._session - 1)
        learnt = known.update(features, before, count, self._random())
        log = self._save(learnt, features, self.log.fresh_names(len(learnt.classifier) - self.log.id_count))
        return log, learnt.scores.rank(np.array(log.merged_into()))

    def _save(self, learnt: Learnt, features: Features, new_names: Sequence[str]) -> EditLog:
        classifier, categories, scores = learnt
        classifier.save(self.store, self._session, features, categories)
        self.store.save_assignments(self._session, self.images.digests, categories)
        decoding = self.extractor.backbone.augmenter.decoding
        thumbnails = pick_thumbnails(self.images, categories, scores.rank(), self.log.id_count, decoding)
        self.store.save_thumbnails(self._session, thumbnails)
        sizes = np.bincount(categories[categories != NONE]).tolist()
        entry = SessionEntry(
            source=printable(self.source),
            names=list(new_names),
            counts={id_: size for id_, size in enumerate(sizes) if size},
            outliers=int((categories == NONE).sum()),
        )
        return self.log.then(entry)
