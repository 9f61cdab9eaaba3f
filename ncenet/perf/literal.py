"""A literal implementation of the NCENet paper, with two whole timm models and full-width features.

It shares no numerical code with the rest of the package. `ncenet benchmark` times it as a baseline, and the tests check
the fast path against it.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncenet.config import Config
from ncenet.methods.ncenet import Bckd, Ncrl


class LiteralModel(nn.Module):
    def __init__(self, vit: Any, config: Config) -> None:
        super().__init__()
        self.vit = vit
        for block in vit.blocks[len(vit.blocks) - config.backbone.trained_blocks :]:
            block.requires_grad_()
        hidden, bottleneck, width = config.head.hidden, config.head.bottleneck, config.head.width
        self.mlp = nn.Sequential(
            nn.Linear(vit.embed_dim, hidden),
            nn.GELU(),
            nn.Linear(hidden, hidden),
            nn.GELU(),
            nn.Linear(hidden, bottleneck),
        )
        self.last: Any = nn.Identity()
        if width:
            self.last = nn.utils.parametrizations.weight_norm(nn.Linear(bottleneck, width, bias=False))
            self.last.parametrizations.weight.original0.requires_grad_(False).fill_(1)

    def forward(self, images: Tensor) -> Tensor:
        bottleneck = F.normalize(self.mlp(self.vit(images)), dim=-1)
        return F.normalize(self.last(bottleneck), dim=-1)


def incremental_loss(student: nn.Module, teacher: nn.Module, images: Tensor, config: Config) -> Tensor:
    """Return the incremental loss (Eq. 4 to 10). `images` holds all first views, then all second views."""
    z = student(images).chunk(2)
    with torch.no_grad():
        z_old = teacher(images).chunk(2)
    same = torch.arange(len(z[0]), device=images.device)
    ncrl = bckd = images.new_zeros(())
    for view in (0, 1):
        with torch.no_grad():
            neighbours = (z[view] @ z[view].T).topk(config.section(Ncrl).neighbours).indices
            commonalities = z[view][neighbours].mean(1)
            target = F.softmax(z[view] @ commonalities.T / config.section(Ncrl).temperature, dim=1)
        ncrl = ncrl + F.cross_entropy(z[1 - view] @ commonalities.T, target) / 2
        logits = z[view] @ z_old[view].T / config.section(Bckd).temperature
        bckd = bckd + (F.cross_entropy(logits, same) + F.cross_entropy(logits.T, same)) / 4
    return config.section(Ncrl).weight * ncrl + (1 - config.section(Ncrl).weight) * bckd
