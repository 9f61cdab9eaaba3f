"""NCENet (Wang, Wang, Zhao and Qian, arXiv 2412.05573)."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ncenet.config import Config
from ncenet.distributed import Rows
from ncenet.losses.bckd import bckd_loss
from ncenet.losses.contrastive import contrastive_losses
from ncenet.losses.ncrl import ncrl_loss
from ncenet.methods.method import Method
from ncenet.models.backbone import Backbone
from ncenet.models.head import Projected, ProjectionHead


class NCENet(Method):
    def __init__(self, config: Config, backbone: Backbone) -> None:
        super().__init__(config, backbone)
        self.head = ProjectionHead(backbone.token_shape[-1], config.head)
        self.teacher = nn.ModuleDict()

    def begin(self, session: int) -> None:
        if session > 0:
            self.teacher = copy.deepcopy(nn.ModuleDict({"tail": self.tail, "head": self.head})).requires_grad_(False)

    def encode(self, tokens: Tensor) -> Sequence[Tensor]:
        return [self.tail(tokens), self.teacher["tail"](tokens)] if self.teacher else [self.tail(tokens)]

    def forward(self, features: Sequence[Tensor], labels: Tensor | None, rows: Rows) -> dict[str, Tensor]:
        z = self.head(features[0])
        old = [self.teacher["head"](feature) for feature in features[1:]]
        with torch.autocast(features[0].device.type, enabled=False):
            return self._incremental(z, old[0], rows) if labels is None else self._base(z, labels, rows)

    def _base(self, z: Projected, labels: Tensor, rows: Rows) -> dict[str, Tensor]:
        beta, temperature = self.config.base.supervised_weight, self.config.base.temperature
        supervised, info_nce = contrastive_losses(z.against_itself(), z.coordinates, labels, temperature, rows)
        total = beta * supervised + (1 - beta) * info_nce  # Eq. 3
        return {"total": total, "supervised": supervised, "info_nce": info_nce}

    def _incremental(self, z: Projected, old: Projected, rows: Rows) -> dict[str, Tensor]:
        settings = self.config.ncrl
        ncrl = ncrl_loss(z.against_itself_detached(), z.coordinates, settings.neighbours, settings.temperature, rows)
        bckd = bckd_loss(z.against(old), old.coordinates, self.config.bckd.temperature, rows)
        total = settings.weight * ncrl + (1 - settings.weight) * bckd  # Eq. 4
        return {"total": total, "ncrl": ncrl, "bckd": bckd}
