"""Contrastive losses over both views of the global batch (NCENet, arXiv 2412.05573, Eq. 1 and 2)."""

import torch
from torch import Tensor

from ncenet.runtime.collectives import Rows


class Contrast:
    """The supervised contrastive loss and InfoNCE, which share each view's softmax over all other views.

    Args:
        queries, keys: [2 views, own images, width] each, such that `queries[a, i] @ keys[b, j]` is the cosine of the
            two features. Pass L2-normalised features as both.
        temperature: Cosines are divided by this.
        rows: The division of the global batch between ranks.
    """

    def __init__(self, queries: Tensor, keys: Tensor, temperature: float, rows: Rows) -> None:
        device, self._rows = queries.device, rows
        logits = queries @ rows.gather(keys, dim=1).flatten(0, 1).T / temperature  # [2, own, 2 * all]
        self._own_column = rows.positions(device) + rows.total * torch.arange(2, device=device)[:, None]
        self._itself = torch.arange(2 * rows.total, device=device) == self._own_column[..., None]
        self._log_p = logits - logits.masked_fill(self._itself, -torch.inf).logsumexp(-1, keepdim=True)

    def supervised(self, labels: Tensor) -> Tensor:
        """Return the supervised contrastive loss (Eq. 1). A view's positives are all other views of its class.

        Args:
            labels: [own images], the class indices.
        """
        positives = (labels[:, None] == self._rows.gather(labels).repeat(2)) & ~self._itself
        return self._rows.mean(-(self._log_p * positives).sum(-1) / positives.sum(-1))

    def info_nce(self) -> Tensor:
        """Return InfoNCE (Eq. 2). A view's only positive is the other view of the same image."""
        return self._rows.mean(-self._log_p.gather(-1, self._own_column.flip(0)[..., None]).squeeze(-1))
