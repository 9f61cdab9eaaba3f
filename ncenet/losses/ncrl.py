"""Neighbourhood commonality-aware representation learning (NCENet, Eq. 5 to 7)."""

import torch
from torch import Tensor

from ncenet.distributed import Rows


def ncrl_loss(queries: Tensor, keys: Tensor, neighbours: int, temperature: float, rows: Rows) -> Tensor:
    """Each view predicts the other's sharpened distribution over that other view's commonalities.

    `queries` and `keys` are [2 views, own images, width], with `queries[a, i] @ keys[b, j]` the cosine of the two
    features. Only `queries` get a gradient. A batch smaller than `neighbours` uses all that it has.
    """
    with torch.no_grad():
        everyone = rows.gather(keys, dim=1)
        nearest = (queries @ everyone.mT).topk(min(neighbours, rows.total)).indices  # [2, own, k], itself included
        view = torch.arange(2, device=keys.device)[:, None, None]
        commonalities = rows.gather(everyone[view, nearest].mean(2), dim=1)  # Eq. 5
        target = (queries @ commonalities.mT / temperature).softmax(-1)  # Eq. 6
    prediction = (queries.flip(0) @ commonalities.mT).log_softmax(-1)  # Eq. 6 at temperature 1
    return rows.mean(-(target * prediction).sum(-1))  # Eq. 7
