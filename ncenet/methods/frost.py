"""FRoST (Roy, Liu, Zhong, Sebe and Ricci, ECCV 2022), and AutoNovel (Han et al., ICLR 2020), which it extends."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, cast

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ncenet.config import Config
from ncenet.config.schema import NotNegative, PositiveCount, Section
from ncenet.errors import NcenetError
from ncenet.losses.classification import cross_entropy_loss
from ncenet.losses.frost import consistency_loss, feature_distillation_loss, ramp, rank_statistics_loss
from ncenet.methods.class_statistics import class_means, class_variances
from ncenet.methods.method import Losses, Method, Step, Survey
from ncenet.models.backbone import Backbone
from ncenet.runtime.transfers import upload

MAIN_AXIS_DEVIATION = 13


class Frost(Section):
    top: PositiveCount = 1
    ramp_epochs: PositiveCount = 5
    consistency: NotNegative = 25
    self_training: NotNegative = 0.02
    replay: NotNegative = 1
    replay_features: Annotated[int, Field(ge=1, le=1000)] = 2
    distillation: NotNegative = 10


class Standardiser(nn.Module):
    """Centres features, and scales them to a fixed deviation along their main axis. Until `fit`, it does nothing.

    A pretrained ViT gives similar images, such as digits, one large shared feature. It would make every pair positive,
    and a linear head diverge at a rate that suits varied images.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.centre, self.scale = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(()))

    def fit(self, features: Tensor) -> None:
        self.centre.copy_(features.mean(0))
        variance = torch.linalg.eigvalsh(features.T.cov(correction=0))[-1]
        self.scale.copy_(MAIN_AXIS_DEVIATION * variance.clamp_min(1e-6).rsqrt())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.centre) * self.scale


class FRoST(Method):
    distils = True
    base_kind = "cross-entropy"
    config_sections = (Frost,)
    recipe_changes: ClassVar = {
        "base.epochs": 5,
        "base.lr": 0.01,
        "base.encoder_gradient": 0.1,
        "incremental.epochs": 15,
        "incremental.lr": 0.06,
        "incremental.encoder_gradient": 0.002,
        "discovery.count": "given",
    }
    unused_keys: ClassVar[Sequence[str]] = ("head", "base.temperature", "base.supervised_weight")

    def __init__(self, config: Config, backbone: Backbone, classes: Sequence[int]) -> None:
        super().__init__(config, backbone, classes)
        self._frost = config.section(Frost)
        if self._frost.top > self.width:
            raise NcenetError(f"frost.top={self._frost.top} is more than the backbone's {self.width} features.")
        total, self.old, self.views = sum(classes), sum(classes[:-1]), 2 if self.session else 1
        self.joint = nn.Linear(self.width, total)
        self.novel = nn.ModuleList(nn.Linear(self.width, count) for count in classes[1:])
        for earlier in list(self.novel)[:-1]:  # They are kept for the New-N metric.
            earlier.requires_grad_(False)
        self.means, self.deviations = (nn.Buffer(torch.zeros(total, self.width)) for _ in range(2))
        self.inputs = nn.ModuleList(Standardiser(self.width) for _ in classes)  # The first is the joint head's.
        self._standardises = not backbone.from_scratch
        self.counts = nn.Buffer(torch.zeros(total, dtype=torch.int64))

    def begin(self, survey: Survey) -> None:
        if self._standardises:
            cast(Standardiser, self.inputs[-1]).fit(survey.features)
        if self.session:
            self.joint.bias[self.old :] = self.joint.bias[: self.old].min() - 1
            self._stored = self.counts.nonzero()[:, 0].repeat(self._frost.replay_features)
            self._deviation = self.deviations.sum(0) / (self.counts > 1).sum().clamp_min(1)

    def finish(self, survey: Survey) -> None:
        features, count = self.inputs[0](survey.features), self.classes[-1]
        labels = self.cluster(survey.features)[-1].argmax(-1) if survey.labels is None else survey.labels
        self.counts[self.old :] = labels.bincount(minlength=count)
        self.means[self.old :] = class_means(features, labels, count)
        self.deviations[self.old :] = class_variances(features, labels, self.means[self.old :]).sqrt()

    def base_losses(self, features: Sequence[Tensor], labels: Tensor, step: Step) -> Losses:
        loss = cross_entropy_loss(self.classify(features[0]), labels, step.rows)
        return {"total": loss, "cross_entropy": loss}

    def session_losses(self, features: Sequence[Tensor], step: Step) -> Losses:
        settings, rows, (now, before) = self._frost, step.rows, features
        losses = self._discovery_losses(now, step)
        pseudo_labels = self.old + self.cluster(now[0])[-1].argmax(-1)
        self_training = cross_entropy_loss(self.classify(now[0]), pseudo_labels, rows)
        noise = upload(step.random.standard_normal((len(self._stored), self.width), "f"), now.device).to(now.dtype)
        replay = F.cross_entropy(self.joint(self.means[self._stored] + noise * self._deviation), self._stored)
        distillation = feature_distillation_loss(self.inputs[0](now[0]), self.inputs[0](before[0]), rows)
        total = (
            losses["total"]
            + settings.self_training * ramp(step.epoch, settings.ramp_epochs) * self_training
            + settings.replay * replay
            + settings.distillation * distillation
        )
        return losses | {"total": total, "self_training": self_training, "replay": replay, "distillation": distillation}

    def classify(self, features: Tensor) -> Tensor:
        return self.joint(self.inputs[0](features))

    def cluster(self, features: Tensor) -> Sequence[Tensor]:
        return [head(self.inputs[session](features)) for session, head in enumerate(self.novel, 1)]

    def _discovery_losses(self, features: Tensor, step: Step) -> Losses:
        settings, features = self._frost, self.inputs[-1](features)
        probabilities = self.novel[-1](features).softmax(-1)
        pairs = rank_statistics_loss(features[0], probabilities, settings.top, step.rows)
        consistency = consistency_loss(probabilities, step.rows)
        total = pairs + settings.consistency * ramp(step.epoch, settings.ramp_epochs) * consistency
        return {"total": total, "rank_statistics": pairs, "consistency": consistency}


class AutoNovel(FRoST):
    """FRoST without self-training, replay and distillation. It classifies with all its heads' logits concatenated."""

    distils = False
    base_kind = FRoST.base_kind
    recipe_changes: ClassVar = FRoST.recipe_changes
    unused_keys = (
        *FRoST.unused_keys,
        "frost.self_training",
        "frost.replay",
        "frost.replay_features",
        "frost.distillation",
    )

    def __init__(self, config: Config, backbone: Backbone, classes: Sequence[int]) -> None:
        super().__init__(config, backbone, classes)
        self.joint.requires_grad_(not self.session)

    def session_losses(self, features: Sequence[Tensor], step: Step) -> Losses:
        return self._discovery_losses(features[0], step)

    def classify(self, features: Tensor) -> Tensor:
        return torch.cat([super().classify(features)[..., : self.classes[0]], *self.cluster(features)], dim=-1)
