"""Neighbourhood commonality-aware representation learning (NCRL; NCENet, arXiv 2412.05573, Eq. 5 to 7)."""

import torch
from torch import Tensor

from ncenet.runtime.collectives import Rows


@torch.no_grad()
def commonalities(queries: Tensor, keys: Tensor, neighbours: int, threshold: float | None, rows: Rows) -> Tensor:
    """Compute each feature's commonality (Eq. 5): the mean of its nearest neighbours, itself included.

    Neighbours come from the same view of the global batch.

    Args:
        queries, keys: [2 views, own images, width] each, such that `queries[a, i] @ keys[b, j]` is the cosine of the
            two features. Pass L2-normalised features as both.
        neighbours: The number of neighbours. A smaller batch uses all its images.
        threshold: If it is not None, the neighbours are instead all features with at least this cosine (Table 4).
        rows: The division of the global batch between ranks.

    Returns:
        [2 views, all images, width], the means of the neighbours' keys, without gradients.
    """
    all_keys = rows.gather(keys, dim=1)
    cosines = queries @ all_keys.mT  # [2, own, all]
    if threshold is None:
        nearest = cosines.topk(min(neighbours, rows.total)).indices
        return rows.gather(all_keys[torch.arange(2, device=keys.device)[:, None, None], nearest].mean(2), dim=1)
    near = (cosines >= threshold).to(keys.dtype)
    near.diagonal(rows.own.start, -2, -1).fill_(1)
    return rows.gather(near @ all_keys / near.sum(-1, keepdim=True), dim=1)


def ncrl_loss(queries: Tensor, prototypes: Tensor, temperature: float, rows: Rows) -> Tensor:
    """Return NCRL (Eq. 7): the mean cross-entropy between the two views' distributions over prototypes.

    One view's sharpened softmax over its own prototypes is the target, without gradients. The other view predicts it
    over the same prototypes, and both directions are averaged.

    Args:
        queries: [2 views, own images, width], as passed to `commonalities`.
        prototypes: [2 views, all images, width] from `commonalities`, or [count, width] keys that both views share
            (Table 5).
        temperature: The target's temperature. The prediction's is 1.
        rows: The division of the global batch between ranks.
    """
    target = (queries.detach() @ prototypes.mT / temperature).softmax(-1)  # Eq. 6
    prediction = (queries.flip(0) @ prototypes.mT).log_softmax(-1)  # Eq. 6 at temperature 1
    return rows.mean(-(target * prediction).sum(-1))  # Eq. 7
