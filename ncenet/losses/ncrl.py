"""Neighbourhood commonality-aware representation learning (NCENet, Eq. 5 to 7).

`queries` and `keys` are [2 views, own images, width], with `queries[a, i] @ keys[b, j]` the cosine of the two features.
"""

import torch
from torch import Tensor

from ncenet.runtime.collectives import Rows


@torch.no_grad()
def commonalities(queries: Tensor, keys: Tensor, neighbours: int, threshold: float | None, rows: Rows) -> Tensor:
    """Eq. 5, as keys: [2 views, all images, width]. A batch smaller than `neighbours` uses all that it has.

    With a `threshold`, a feature's neighbours are instead those with at least that cosine (Table 4). Either way it is
    among them itself.
    """
    everyone = rows.gather(keys, dim=1)
    cosines = queries @ everyone.mT  # [2, own, all]
    if threshold is None:
        nearest = cosines.topk(min(neighbours, rows.total)).indices
        return rows.gather(everyone[torch.arange(2, device=keys.device)[:, None, None], nearest].mean(2), dim=1)
    near = (cosines >= threshold).to(keys.dtype)
    near.diagonal(rows.own.start, -2, -1).fill_(1)
    return rows.gather(near @ everyone / near.sum(-1, keepdim=True), dim=1)


def ncrl_loss(queries: Tensor, prototypes: Tensor, temperature: float, rows: Rows) -> Tensor:
    """Each view predicts the other's sharpened distribution over that other view's commonalities.

    `prototypes` are those, or [count, width] keys that both views share (Table 5).
    """
    target = (queries.detach() @ prototypes.mT / temperature).softmax(-1)  # Eq. 6
    prediction = (queries.flip(0) @ prototypes.mT).log_softmax(-1)  # Eq. 6 at temperature 1
    return rows.mean(-(target * prediction).sum(-1))  # Eq. 7
