"""FRoST's losses on unlabelled images (Roy, Liu, Zhong, Sebe and Ricci, ECCV 2022)."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncenet.runtime.collectives import Rows

EPSILON = 1e-7


def ramp(epoch: int, length: int) -> float:
    return math.exp(-5 * (1 - min(epoch / length, 1)) ** 2)


def rank_statistics_loss(features: Tensor, probabilities: Tensor, top: int, rows: Rows) -> Tensor:
    """Binary cross-entropy over all pairs of the global batch, on the chance that both fall in one cluster.

    Two images are a pair if their `top` largest `features` [own images, width] are the same dimensions. `probabilities` is
    [2 views, own images, clusters], and one image's first view meets the other's second.
    """
    largest = features.detach().topk(top).indices.sort().values
    paired = (largest[:, None] == rows.gather(largest)).all(-1)  # [own, all]
    together = probabilities[0] @ rows.gather(probabilities[1]).T
    return rows.mean(-(torch.where(paired, together, 1 - together).clamp_min(0) + EPSILON).log().mean(-1))


def consistency_loss(probabilities: Tensor, rows: Rows) -> Tensor:
    """The mean squared difference between the two views of `probabilities` [2 views, own images, clusters]."""
    return rows.mean((probabilities[0] - probabilities[1]).square().mean(-1))


def feature_distillation_loss(features: Tensor, old: Tensor, rows: Rows) -> Tensor:
    """The distance between two global batches of [own images, width], each taken as one vector of unit length."""
    now, before = (F.normalize(rows.gather(batch).flatten(), dim=0) for batch in (features, old))
    return torch.linalg.vector_norm(now - before)
