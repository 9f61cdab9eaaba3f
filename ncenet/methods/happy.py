"""Happy (Ma et al., NeurIPS 2024)."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncenet.config import Config
from ncenet.losses import classification
from ncenet.losses.bckd import squared_distance_loss
from ncenet.losses.contrastive import Contrast
from ncenet.methods.class_statistics import class_means, class_variances, kmeans_labels
from ncenet.methods.gcd import GCD
from ncenet.methods.method import Losses, Step, Survey
from ncenet.models.backbone import Backbone
from ncenet.runtime.transfers import upload

# Temperatures.
CLASSIFIER, TARGET, INFO_NCE, HARDNESS = 0.1, 0.05, 1.0, 0.1


class Happy(GCD):
    distils = True
    recipe_changes: ClassVar = {
        "base.lr": 0.1,
        "base.temperature": 0.07,
        "incremental.epochs": 30,
        "incremental.lr": 0.01,
        "discovery.count": "given",
    }

    def __init__(self, config: Config, backbone: Backbone, classes: Sequence[int]) -> None:
        super().__init__(config, backbone, classes)
        self.old = sum(classes[:-1])
        self.classifier = nn.Linear(self.width, sum(classes), bias=False).weight
        self.means, self.deviation = nn.Buffer(torch.zeros(sum(classes), self.width)), nn.Buffer(torch.zeros(()))

    def begin(self, survey: Survey) -> None:
        if not self.session:
            return
        points = _unit(survey.features)
        clusters = min(len(self.classifier), len(points))
        centres = _unit(class_means(points, kmeans_labels(points, clusters, self.config.seed), clusters))
        similarity = (centres @ _unit(self.classifier[: self.old]).T).amax(1)
        similarity[~centres.any(1)] = torch.inf  # A cluster that came out empty.
        self.classifier[self.old :] = centres[similarity.argsort(stable=True)[: self.classes[-1]]]

        cosines = self.means[: self.old] @ self.means[: self.old].T
        hardness = (cosines.sum(1) - cosines.diagonal()) / (self.old - 1)
        self._replay_probabilities = (hardness.double() / HARDNESS).softmax(0).cpu().numpy()

    def finish(self, survey: Survey) -> None:
        points = _unit(survey.features)
        labels = self.classify(points).argmax(-1) if survey.labels is None else survey.labels
        means = class_means(points, labels, len(self.means))
        # A new class that no image chose is remembered by its row of the classifier.
        self.means[self.old :] = _unit(torch.where(means.any(1, keepdim=True), means, self.classifier))[self.old :]
        if not self.session:
            self.deviation.copy_(class_variances(points, labels, means).mean().sqrt())

    def base_losses(self, features: Sequence[Tensor], labels: Tensor, step: Step) -> Losses:
        settings, rows = self.config.base, step.rows
        logits, z = self.classify(features[0]), self.project(features[0], step)
        queries = z.against_itself()
        supervised = {
            "cross_entropy": classification.cross_entropy_loss(logits, labels, rows),
            "supervised": Contrast(queries, z.coordinates, settings.temperature, rows).supervised(labels),
        }
        others = {
            "self_distillation": classification.self_distillation_loss(logits, CLASSIFIER / TARGET, rows),
            "entropy": classification.unevenness(classification.mean_prediction(logits, rows)),
            "info_nce": Contrast(queries, z.coordinates, INFO_NCE, rows).info_nce(),
        }
        total = settings.supervised_weight * _sum(supervised) + (1 - settings.supervised_weight) * _sum(others)
        return {"total": total, **supervised, **others}

    def session_losses(self, features: Sequence[Tensor], step: Step) -> Losses:
        rows, (now, before) = step.rows, features
        logits, z = self.classify(now), self.project(now, step)
        drawn = upload(step.random.choice(self.old, 2 * rows.total, p=self._replay_probabilities), now.device)
        noise = upload(step.random.standard_normal((len(drawn), self.width), np.float32), now.device).to(now.dtype)
        losses = {
            "self_distillation": classification.self_distillation_loss(logits, CLASSIFIER / TARGET, rows),
            "entropy": classification.group_entropy_loss(classification.mean_prediction(logits, rows), self.old),
            "info_nce": Contrast(z.against_itself(), z.coordinates, INFO_NCE, rows).info_nce(),
            "distillation": squared_distance_loss(_unit(now), _unit(before), rows),
            "replay": F.cross_entropy(self.classify(self.means[drawn] + noise * self.deviation), drawn),
        }
        return {"total": _sum(losses), **losses}

    def classify(self, features: Tensor) -> Tensor:
        return _unit(features) @ _unit(self.classifier).T / CLASSIFIER


def _unit(vectors: Tensor) -> Tensor:
    return F.normalize(vectors, dim=-1)


def _sum(losses: Losses) -> Tensor:
    return torch.stack(list(losses.values())).sum()
