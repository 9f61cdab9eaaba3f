"""Losses on a classifier's logits. All but cross-entropy are used as in Happy (Ma et al., NeurIPS 2024)."""

import math

import torch
from torch import Tensor

from ncenet.runtime.collectives import Rows


def cross_entropy_loss(logits: Tensor, labels: Tensor, rows: Rows) -> Tensor:
    """Return the mean cross-entropy over all views and images.

    Args:
        logits: [views, own images, classes] or [own images, classes].
        labels: [own images], the class indices.
        rows: The division of the global batch between ranks.
    """
    chosen = logits.log_softmax(-1).gather(-1, labels.expand(logits.shape[:-1])[..., None])
    return rows.mean(-chosen.squeeze(-1))


def self_distillation_loss(logits: Tensor, sharpening: float, rows: Rows) -> Tensor:
    """Return the mean cross-entropy between each view's prediction and the other view's sharpened prediction.

    Args:
        logits: [2 views, own images, classes].
        sharpening: The target's logits are detached and multiplied by this. It is the prediction's temperature divided
            by the target's.
        rows: The division of the global batch between ranks.
    """
    target = (logits.detach().flip(0) * sharpening).softmax(-1)
    return rows.mean(-(target * logits.log_softmax(-1)).sum(-1))


def mean_prediction(logits: Tensor, rows: Rows) -> Tensor:
    """Return the class probabilities [classes], averaged over all views of the global batch, with gradients.

    Args:
        logits: [views, own images, classes].
        rows: The division of the global batch between ranks.
    """
    return rows.gather(logits.softmax(-1), dim=1).mean((0, 1))


def unevenness(shares: Tensor) -> Tensor:
    """Return the KL divergence of `shares` from the uniform distribution: log(classes) minus their entropy.

    Args:
        shares: [classes], non-negative, such as a `mean_prediction`. They are normalised here to sum to 1.
    """
    shares = shares.clamp_min(1e-30) / shares.sum().clamp_min(1e-30)
    return (shares * shares.log()).sum() + math.log(len(shares))


def group_entropy_loss(mean: Tensor, old: int) -> Tensor:
    """Return Happy's group-wise entropy regulariser, which is 0 at its minimum.

    It adds up the `unevenness` between the old and the new classes as two groups, within the old, and within the new.

    Args:
        mean: [classes], the result of `mean_prediction`.
        old: The number of old classes, which come first.
    """
    groups = mean[:old], mean[old:]
    return unevenness(torch.stack([group.sum() for group in groups])) + unevenness(groups[0]) + unevenness(groups[1])
