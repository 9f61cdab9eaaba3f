"""Contrastive losses over both views of the global batch (NCENet, Eq. 1 and 2).

`queries` and `keys` are [2 views, own images, width], with `queries[a, i] @ keys[b, j]` the cosine of the two features:
for plain unit vectors, pass them as both.
"""

import torch
from torch import Tensor

from ncenet.runtime.collectives import Rows


class Contrast:
    """Each view's softmax over all other views, which both losses share."""

    def __init__(self, queries: Tensor, keys: Tensor, temperature: float, rows: Rows) -> None:
        device, self._rows = queries.device, rows
        logits = queries @ rows.gather(keys, dim=1).flatten(0, 1).T / temperature  # [2, own, 2 * all]
        self._own_column = rows.positions(device) + rows.total * torch.arange(2, device=device)[:, None]
        self._itself = torch.arange(2 * rows.total, device=device) == self._own_column[..., None]
        self._log_p = logits - logits.masked_fill(self._itself, -torch.inf).logsumexp(-1, keepdim=True)

    def supervised(self, labels: Tensor) -> Tensor:
        """Eq. 1. `labels` is [own images]."""
        positives = (labels[:, None] == self._rows.gather(labels).repeat(2)) & ~self._itself
        return self._rows.mean(-(self._log_p * positives).sum(-1) / positives.sum(-1))

    def info_nce(self) -> Tensor:
        """Eq. 2."""
        return self._rows.mean(-self._log_p.gather(-1, self._own_column.flip(0)[..., None]).squeeze(-1))
