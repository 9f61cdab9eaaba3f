"""The base session's losses (NCENet, Eq. 1 and 2)."""

import torch
from torch import Tensor

from ncenet.distributed import Rows


def contrastive_losses(
    queries: Tensor, keys: Tensor, labels: Tensor, temperature: float, rows: Rows
) -> tuple[Tensor, Tensor]:
    """Supervised contrastive loss and InfoNCE. They share one softmax over all other views in the global batch.

    `queries` and `keys` are [2 views, own images, width], with `queries[a, i] @ keys[b, j]` the cosine of the two
    features: for plain unit vectors, pass them as both. `labels` is [own images].
    """
    device = queries.device
    logits = queries @ rows.gather(keys, dim=1).flatten(0, 1).T / temperature  # [2, own, 2 * all]
    columns = torch.arange(2 * rows.total, device=device)
    own_column = rows.positions(device) + rows.total * torch.arange(2, device=device)[:, None]
    itself = columns == own_column[..., None]
    log_p = logits - logits.masked_fill(itself, -torch.inf).logsumexp(-1, keepdim=True)

    positives = (labels[:, None] == rows.gather(labels).repeat(2)) & ~itself
    supervised = -(log_p * positives).sum(-1) / positives.sum(-1)  # Eq. 1
    info_nce = -log_p.gather(-1, own_column.flip(0)[..., None]).squeeze(-1)  # Eq. 2
    return rows.mean(supervised), rows.mean(info_nce)
