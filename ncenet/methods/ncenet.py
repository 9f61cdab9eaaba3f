"""NCENet (Wang, Wang, Zhao and Qian, arXiv 2412.05573)."""

from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from ncenet.config import Config
from ncenet.config.schema import AnyCase, Nullable, Positive, PositiveCount, Section, Share
from ncenet.errors import NcenetError
from ncenet.losses.bckd import anchored_loss, bckd_loss, kl_loss, squared_distance_loss
from ncenet.losses.ncrl import commonalities, ncrl_loss
from ncenet.methods.class_statistics import class_means, kmeans_labels
from ncenet.methods.gcd import GCD
from ncenet.methods.method import Losses, Step, Survey
from ncenet.models.backbone import Backbone
from ncenet.models.head import Projected
from ncenet.runtime.collectives import Rows


class Ncrl(Section):
    weight: Share = 0.1
    neighbours: PositiveCount = 5
    temperature: Positive = 0.07
    threshold: Annotated[Annotated[float, Field(ge=-1, le=1)] | None, Nullable] = None
    prototypes: Annotated[Literal["commonalities", "random", "kmeans"], AnyCase] = "commonalities"
    prototype_count: Annotated[int, Field(ge=2, le=100_000)] = 100


class Bckd(Section):
    temperature: Positive = 0.04
    loss: Annotated[Literal["both", "student", "teacher", "mse", "kl"], AnyCase] = "both"


class NCENet(GCD):
    distils = True
    base_kind = GCD.base_kind
    config_sections = (Ncrl, Bckd)
    prototypes: Tensor | None  # Table 5 uses these instead of the commonalities.

    def __init__(self, config: Config, backbone: Backbone, classes: Sequence[int]) -> None:
        super().__init__(config, backbone, classes)
        self._ncrl, self._bckd = config.section(Ncrl), config.section(Bckd)
        shape, kept = (self._ncrl.prototype_count, config.head.bottleneck), self._ncrl.prototypes != "commonalities"
        self.register_buffer("prototypes", torch.randn(shape) if self.session and kept else None)

    def begin(self, survey: Survey) -> None:
        if self.session and self.stage.epochs:
            self.previous.head.cache_last_layer()
        if self.prototypes is not None:
            self.prototypes[:] = self.head.widen(self.prototypes).coordinates

    def begin_epoch(self, survey: Survey) -> None:
        if self.prototypes is not None and self._ncrl.prototypes == "kmeans":
            z, count = self.head(survey.features), len(self.prototypes)
            if len(survey.features) < count:
                raise NcenetError(f"ncrl.prototype_count={count} is more than the session's images.")
            clusters = kmeans_labels(z.isometric(), count, self.config.seed)
            self.prototypes[:] = class_means(z.coordinates, clusters, count)

    def session_losses(self, features: Sequence[Tensor], step: Step) -> Losses:
        settings, rows = self._ncrl, step.rows
        z, old = self.project(features[0], step), self.previous.project(features[1], step)
        queries, prototypes = z.against_itself_detached(), self.prototypes
        if prototypes is None:
            prototypes = commonalities(queries, z.coordinates, settings.neighbours, settings.threshold, rows)
        ncrl, bckd = ncrl_loss(queries, prototypes, settings.temperature, rows), self._distil(z, old, rows)
        total = settings.weight * ncrl + (1 - settings.weight) * bckd  # Eq. 4
        return {"total": total, "ncrl": ncrl, "bckd": bckd}

    def _distil(self, z: Projected, old: Projected, rows: Rows) -> Tensor:
        """Return BCKD, or the loss that replaces it in Table 6."""
        kind, temperature = self._bckd.loss, self._bckd.temperature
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

    @classmethod
    def check_config(cls, config: Config) -> None:
        super().check_config(config)
        neighbours = config.section(Ncrl).neighbours
        if cls is NCENet and config.incremental.epochs and neighbours > config.batch_size:
            raise NcenetError(f"ncrl.neighbours={neighbours} is more than batch_size={config.batch_size}.")

    @classmethod
    def why_unused(cls, config: Config, key: str) -> str | None:
        ncrl = config.section(Ncrl)
        uses_neighbours = ncrl.prototypes == "commonalities"
        if key in (("ncrl.prototype_count",) if uses_neighbours else ("ncrl.neighbours", "ncrl.threshold")):
            return f"with ncrl.prototypes={ncrl.prototypes}."
        if key == "ncrl.neighbours" and ncrl.threshold is not None:
            return "with an ncrl.threshold."
        if key == "bckd.temperature" and config.section(Bckd).loss == "mse":
            return "with bckd.loss=mse."
        return None
