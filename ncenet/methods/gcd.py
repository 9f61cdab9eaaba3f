"""VanillaGCD (Vaze, Han, Vedaldi and Zisserman, CVPR 2022), whose base session NCENet shares; and its frozen form."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from ncenet.config import Config
from ncenet.losses.contrastive import Contrast
from ncenet.methods.method import Losses, Method, Step
from ncenet.models.backbone import Backbone
from ncenet.models.head import Projected, ProjectionHead


class GCD(Method):
    base_kind = "contrastive"

    def __init__(self, config: Config, backbone: Backbone, classes: Sequence[int]) -> None:
        super().__init__(config, backbone, classes)
        self.head = ProjectionHead(self.width, config.head)

    def project(self, features: Tensor, step: Step) -> Projected:
        with step.autocast():
            return self.head(features)

    def base_losses(self, features: Sequence[Tensor], labels: Tensor, step: Step) -> Losses:
        contrast, beta = self._contrast(features[0], step), self.config.base.supervised_weight
        supervised, info_nce = contrast.supervised(labels), contrast.info_nce()
        total = beta * supervised + (1 - beta) * info_nce  # NCENet's Eq. 3
        return {"total": total, "supervised": supervised, "info_nce": info_nce}

    def session_losses(self, features: Sequence[Tensor], step: Step) -> Losses:
        info_nce = self._contrast(features[0], step).info_nce()
        return {"total": info_nce, "info_nce": info_nce}

    def _contrast(self, features: Tensor, step: Step) -> Contrast:
        z = self.project(features, step)
        return Contrast(z.against_itself(), z.coordinates, self.config.base.temperature, step.rows)


class Frozen(GCD):
    """GCD's base session, and no training after it. Only the catalogue grows."""

    base_kind = GCD.base_kind
    recipe_changes: ClassVar = {}
    unused_keys = ("incremental",)

    def __init__(self, config: Config, backbone: Backbone, classes: Sequence[int]) -> None:
        super().__init__(config, backbone, classes)
        if self.session:
            self.stage = self.stage.model_copy(update={"epochs": 0})
