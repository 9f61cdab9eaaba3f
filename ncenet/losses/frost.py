"""FRoST's losses on unlabelled images (Roy, Liu, Zhong, Sebe and Ricci, ECCV 2022)."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncenet.runtime.collectives import Rows

EPSILON = 1e-7


def ramp(epoch: int, length: int) -> float:
    """Return the ramp-up weight exp(-5 (1 - epoch / length)^2), which reaches 1 at epoch `length` and stays there."""
    return math.exp(-5 * (1 - min(epoch / length, 1)) ** 2)


def rank_statistics_loss(features: Tensor, probabilities: Tensor, top: int, rows: Rows) -> Tensor:
    """Return the binary cross-entropy of "same cluster" predictions, averaged over all pairs in the global batch.

    A pair is positive if both images have their `top` largest features in the same dimensions. The predicted
    probability is the dot product of one image's first-view probabilities and the other's second-view probabilities.

    Args:
        features: [own images, width]. They only set the pair labels, and get no gradient.
        probabilities: [2 views, own images, clusters], the softmax of the clustering head.
        top: The number of dimensions that are compared.
        rows: The division of the global batch between ranks.
    """
    largest = features.detach().topk(top).indices.sort().values
    positive = (largest[:, None] == rows.gather(largest)).all(-1)  # [own, all]
    p_same = probabilities[0] @ rows.gather(probabilities[1]).T
    return rows.mean(-(torch.where(positive, p_same, 1 - p_same).clamp_min(0) + EPSILON).log().mean(-1))


def consistency_loss(probabilities: Tensor, rows: Rows) -> Tensor:
    """Return the mean squared difference between the two views' cluster probabilities.

    Args:
        probabilities: [2 views, own images, clusters], the softmax of the clustering head.
        rows: The division of the global batch between ranks.
    """
    return rows.mean((probabilities[0] - probabilities[1]).square().mean(-1))


def feature_distillation_loss(features: Tensor, old: Tensor, rows: Rows) -> Tensor:
    """Return the Euclidean distance between two encoders' global batches, each flattened and L2-normalised.

    Args:
        features: [own images, width], from the encoder in training.
        old: [own images, width], from the previous session's encoder. They are not detached here.
        rows: The division of the global batch between ranks.
    """
    now, before = (F.normalize(rows.gather(batch).flatten(), dim=0) for batch in (features, old))
    return torch.linalg.vector_norm(now - before)
