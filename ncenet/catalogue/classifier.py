"""The `Classifier` protocol, and its two kinds: the catalogue, and a method's own head."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from ncenet.discovery.answers import CategoryScores
from ncenet.discovery.catalogue import Catalogue
from ncenet.discovery.clusters import group_sums
from ncenet.discovery.whitening import Matmul
from ncenet.errors import NcenetError
from ncenet.features.parts import FROZEN, TRAINED, UNNORMALISED, Features
from ncenet.methods import Method
from ncenet.runs.catalogue_store import CatalogueStore


class Learnt(NamedTuple):
    """The outcome of a session's images."""

    classifier: "Classifier"
    categories: np.ndarray  # The category that the session put each image in, or NONE for an outlier.
    scores: CategoryScores  # The new classifier's scores for each image alone.


class Classifier(Protocol):
    """Gives features a category. It lives on the first rank, and `method` is always the newest model."""

    needs_count: ClassVar[bool]  # Whether a session must be told of one or more new classes.
    parts: ClassVar[tuple[str, ...]]  # The parts of the features that it needs.
    follows_drift: ClassVar[bool]  # Whether `update` needs the features from before the session's training too.

    @classmethod
    def fit(
        cls, method: Method, features: Features, labels: np.ndarray, held_out: np.ndarray, random: np.random.Generator
    ) -> Learnt:
        """Learn the labelled classes. `held_out` marks the images that the encoder was not trained on."""

    @classmethod
    def load(cls, method: Method, store: CatalogueStore, session: int) -> Self: ...

    def save(self, store: CatalogueStore, session: int, features: Features, categories: np.ndarray) -> None: ...

    def update(
        self, features: Features, before: Features | None, count: int | None, random: np.random.Generator
    ) -> Learnt:
        """Learn from an unlabelled batch with `count` new categories. `before` is None if the encoder is unchanged."""

    def score(self, features: Features, matmul: Matmul = np.matmul) -> CategoryScores:
        """Score each image on its own. `matmul` is for any large products of NumPy arrays."""

    def session_clusters(self, features: Features) -> list[np.ndarray]:
        """Return each image's cluster under each session's own head, if there are any, for FRoST's metrics."""

    def __len__(self) -> int:
        """Return the number of categories, before any merges."""


def classifier_for(method_class: type[Method]) -> type[Classifier]:
    return HeadClassifier if method_class.has_head() else CatalogueClassifier


@dataclass(frozen=True)
class CatalogueClassifier:
    """Classifies by the nearest prototype, and estimates how many categories a batch adds."""

    needs_count: ClassVar[bool] = False
    parts: ClassVar[tuple[str, ...]] = (*FROZEN, TRAINED)
    follows_drift: ClassVar[bool] = True

    catalogue: Catalogue
    min_images: int

    @classmethod
    def fit(
        cls, method: Method, features: Features, labels: np.ndarray, held_out: np.ndarray, random: np.random.Generator
    ) -> Learnt:
        min_images = method.config.discovery.min_images
        classifier = cls(Catalogue.fit(features, labels, held_out, min_images, random), min_images)
        return Learnt(classifier, labels, classifier.score(features))

    @classmethod
    def load(cls, method: Method, store: CatalogueStore, session: int) -> Self:
        return cls(store.catalogue(session), method.config.discovery.min_images)

    def save(self, store: CatalogueStore, session: int, features: Features, categories: np.ndarray) -> None:
        store.save_catalogue_arrays(session, self.catalogue.arrays())

    def update(
        self, features: Features, before: Features | None, count: int | None, random: np.random.Generator
    ) -> Learnt:
        known = self.catalogue if before is None else self.catalogue.after_drift(before, features)
        catalogue, categories, scores = known.extended(features, count, self.min_images, random)
        return Learnt(replace(self, catalogue=catalogue), categories, scores)

    def score(self, features: Features, matmul: Matmul = np.matmul) -> CategoryScores:
        return self.catalogue.score(features, matmul)

    def session_clusters(self, features: Features) -> list[np.ndarray]:
        return []

    def __len__(self) -> int:
        return len(self.catalogue)


@dataclass(frozen=True)
class HeadClassifier:
    """Classifies by `Method.classify`. The head has an output for each class and no other, so nothing is unknown."""

    needs_count: ClassVar[bool] = True
    parts: ClassVar[tuple[str, ...]] = (UNNORMALISED, TRAINED)
    follows_drift: ClassVar[bool] = False

    method: Method

    @classmethod
    def fit(
        cls, method: Method, features: Features, labels: np.ndarray, held_out: np.ndarray, random: np.random.Generator
    ) -> Learnt:
        return Learnt(cls(method), labels, cls(method).score(features))

    @classmethod
    def load(cls, method: Method, store: CatalogueStore, session: int) -> Self:
        return cls(method)

    def save(self, store: CatalogueStore, session: int, features: Features, categories: np.ndarray) -> None:
        """The head is saved with the model. This keeps only what the report's map needs."""
        store.save_feature_sums(session, group_sums(features.part(TRAINED), categories, len(self))[0])

    def update(
        self, features: Features, before: Features | None, count: int | None, random: np.random.Generator
    ) -> Learnt:
        scores = self.score(features)  # Training has already taught the head the new classes.
        return Learnt(self, scores.values.argmax(1), scores)

    @torch.no_grad()
    def score(self, features: Features, matmul: Matmul = np.matmul) -> CategoryScores:
        logits = self.method.classify(self._inputs(features)).cpu().numpy()
        if logits.shape != (len(features), len(self)):
            raise NcenetError(f"The method's `classify` must give a logit for each of its {len(self)} classes.")
        return CategoryScores(logits, 1, np.zeros(len(logits), dtype=bool))

    @torch.no_grad()
    def session_clusters(self, features: Features) -> list[np.ndarray]:
        return [logits.argmax(-1).cpu().numpy() for logits in self.method.cluster(self._inputs(features))]

    def __len__(self) -> int:
        return sum(self.method.classes)

    def _inputs(self, features: Features) -> Tensor:
        return torch.from_numpy(features.part(UNNORMALISED)).to(next(self.method.parameters()).device)
