"""NCENet (Wang, Wang, Zhao and Qian, arXiv 2412.05573)."""

import copy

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
        self.teacher: nn.ModuleList | None = None

    def begin(self, session: int) -> None:
        if session > 0:
            self.teacher = copy.deepcopy(nn.ModuleList([self.tail, self.head])).requires_grad_(False)

    def forward(self, tokens: Tensor, labels: Tensor | None, rows: Rows) -> dict[str, Tensor]:
        models = [(self.tail, self.head)] if self.teacher is None else [(self.tail, self.head), tuple(self.teacher)]
        student, *teacher = (head(tail(tokens).unflatten(0, (2, -1))) for tail, head in models)
        with torch.autocast(tokens.device.type, enabled=False):
            return self._incremental(student, teacher[0], rows) if labels is None else self._base(student, labels, rows)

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
