"""NCENet (Wang, Wang, Zhao and Qian, arXiv 2412.05573)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ncenet.config import Config
from ncenet.errors import NcenetError
from ncenet.losses.bckd import anchored_loss, bckd_loss, kl_loss, squared_distance_loss
from ncenet.losses.ncrl import commonalities, ncrl_loss
from ncenet.methods.class_statistics import class_means, kmeans_labels
from ncenet.methods.gcd import GCD
from ncenet.methods.method import Losses, Step, Survey
from ncenet.models.backbone import Backbone
from ncenet.models.head import Projected
from ncenet.runtime.collectives import Rows


class NCENet(GCD):
    distils = True
    prototypes: Tensor | None  # What Table 5 puts in the commonalities' place.

    def __init__(self, config: Config, backbone: Backbone, classes: Sequence[int]) -> None:
        super().__init__(config, backbone, classes)
        shape, kept = (config.ncrl.prototype_count, config.head.bottleneck), config.ncrl.prototypes != "commonalities"
        self.register_buffer("prototypes", torch.randn(shape) if self.session and kept else None)

    def begin(self, survey: Survey) -> None:
        if self.session and self.stage.epochs:
            self.previous.head.settle()
        if self.prototypes is not None:
            self.prototypes[:] = self.head.widen(self.prototypes).coordinates

    def begin_epoch(self, survey: Survey) -> None:
        if self.prototypes is not None and self.config.ncrl.prototypes == "kmeans":
            z, count = self.head(survey.features), len(self.prototypes)
            if len(survey.features) < count:
                raise NcenetError(f"ncrl.prototype_count={count} is more than the session's images.")
            clusters = kmeans_labels(z.isometric(), count, self.config.seed)
            self.prototypes[:] = class_means(z.coordinates, clusters, count)

    def session_losses(self, features: Sequence[Tensor], step: Step) -> Losses:
        settings, rows = self.config.ncrl, step.rows
        z, old = self.project(features[0], step), self.previous.project(features[1], step)
        queries, prototypes = z.against_itself_detached(), self.prototypes
        if prototypes is None:
            prototypes = commonalities(queries, z.coordinates, settings.neighbours, settings.threshold, rows)
        ncrl, bckd = ncrl_loss(queries, prototypes, settings.temperature, rows), self._distil(z, old, rows)
        total = settings.weight * ncrl + (1 - settings.weight) * bckd  # Eq. 4
        return {"total": total, "ncrl": ncrl, "bckd": bckd}

    def _distil(self, z: Projected, old: Projected, rows: Rows) -> Tensor:
        """BCKD, or what takes its place in Table 6."""
        kind, temperature = self.config.bckd.loss, self.config.bckd.temperature
        if kind == "kl":
            return kl_loss(z.whole(), old.whole(), temperature, rows)
        student, teacher = z.against(old), old.coordinates
        match kind:
            case "both":
                return bckd_loss(student, teacher, temperature, rows)
            case "student":
                return anchored_loss(student, teacher, temperature, rows)
            case "teacher":
                return anchored_loss(teacher, student, temperature, rows)
            case "mse":
                return squared_distance_loss(student, teacher, rows)
