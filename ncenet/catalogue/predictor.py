"""Classifying and embedding images with a run's newest model and catalogue."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np

from ncenet.catalogue.classifier import Classifier, classifier_for
from ncenet.catalogue.predictions import Prediction, Predictions
from ncenet.data.collection import Collection
from ncenet.discovery.answers import Answers
from ncenet.discovery.whitening import Matmul
from ncenet.features.extractor import Extractor
from ncenet.features.parts import Features
from ncenet.progress import note
from ncenet.runs.catalogue_store import CatalogueStore
from ncenet.runs.edit_log import EditLog
from ncenet.runs.session_models import SessionModels
from ncenet.runtime.first_rank import on_first_rank

IMAGES_AT_ONCE = 16384
# From an image's digest to its two best categories, their confidences, and whether it is unknown.
AnswersByImage = dict[bytes, tuple[list[int], list[float], bool]]


class Predictor:
    """Classifies images as of the last session in `log`. All ranks call its methods together."""

    def __init__(
        self,
        models: SessionModels,
        extractor: Extractor,
        store: CatalogueStore,
        log: EditLog,
        matmul: Matmul = np.matmul,
    ) -> None:
        self.decoding, self.categories = extractor.backbone.augmenter.decoding, log.categories()
        self._extractor, self._store, self._session = extractor, store, len(log.sessions) - 1
        self._method, self._merged_into = models.load(store.run, self._session), np.array(log.merged_into())
        self._classifier_class, self._matmul = classifier_for(models.method_class), matmul
        self.parts, self.width = self._classifier_class.parts, extractor.backbone.width

    @classmethod
    def newest(
        cls, models: SessionModels, extractor: Extractor, store: CatalogueStore, matmul: Matmul = np.matmul
    ) -> Self:
        """Return the predictor of the run's last finished session."""
        log = store.edit_log()
        if len(log.sessions) < log.fixed:
            note(f"The benchmark is unfinished. These are the answers of session {len(log.sessions) - 1}.")
        return cls(models, extractor, store, log, matmul)

    def predict(self, images: Collection, known: AnswersByImage | None = None) -> Predictions:
        """Return a row for each image. Copies are encoded once, and images in `known` not at all."""
        answers, keys = dict(known or {}), images.keys.tolist()
        left = np.array(list({key: index for index, key in enumerate(keys) if key not in answers}.values()))
        if len(left):
            self.load_classifier()  # A damaged file should stop the command before the long part.
            for part, features in self.features(images[left]):
                answers |= by_image(part, self._answer(features))
        rows = []
        for path, key in zip(images.origins, keys, strict=True):
            (best, second), (confidence, second_confidence), unknown = answers[key]
            name, second_name = self.categories[best].name, self.categories[second].name
            rows.append(Prediction(path, name, confidence, second_name, second_confidence, unknown, best))
        return Predictions(rows, images.skipped)

    def features(self, images: Collection) -> Iterator[tuple[Collection, Features]]:
        """Yield the images in groups of bounded size, each with its features."""
        for start in range(0, len(images), IMAGES_AT_ONCE):
            part = images[np.arange(start, min(len(images), start + IMAGES_AT_ONCE))]
            yield part, self._extractor.extract([self._method.tail], part, "Encoding", self.parts)[0]

    @on_first_rank
    def load_classifier(self) -> None:
        """Read the classifier now instead of on first use. After that, nothing is read from the run folder."""
        len(self._classifier)

    @cached_property
    def _classifier(self) -> Classifier:
        return self._classifier_class.load(self._method, self._store, self._session)

    @on_first_rank
    def _answer(self, features: Features) -> Answers:
        return self._classifier.score(features, self._matmul).rank(self._merged_into)


def by_image(images: Collection, answers: Answers) -> AnswersByImage:
    columns = answers.categories, answers.confidences.astype(float).round(4), answers.unknown
    return dict(zip(images.keys.tolist(), zip(*(column.tolist() for column in columns), strict=True), strict=True))
