"""Losses on a classifier's logits, which are [views, own images, classes] unless said otherwise."""

import math

import torch
from torch import Tensor

from ncenet.runtime.collectives import Rows


def cross_entropy_loss(logits: Tensor, labels: Tensor, rows: Rows) -> Tensor:
    """`labels` is [own images]. The views' dimension may be left out."""
    chosen = logits.log_softmax(-1).gather(-1, labels.expand(logits.shape[:-1])[..., None])
    return rows.mean(-chosen.squeeze(-1))


def self_distillation_loss(logits: Tensor, sharpening: float, rows: Rows) -> Tensor:
    """Each of two views predicts the other's softmax, with that one's logits multiplied by `sharpening`."""
    target = (logits.detach().flip(0) * sharpening).softmax(-1)
    return rows.mean(-(target * logits.log_softmax(-1)).sum(-1))


def mean_prediction(logits: Tensor, rows: Rows) -> Tensor:
    """[classes], over every view of the global batch."""
    return rows.gather(logits.softmax(-1), dim=1).mean((0, 1))


def unevenness(shares: Tensor) -> Tensor:
    """How far the entropy of `shares`, once they sum to 1, falls short of the most that it could be."""
    shares = shares.clamp_min(1e-30) / shares.sum().clamp_min(1e-30)
    return (shares * shares.log()).sum() + math.log(len(shares))


def group_entropy_loss(mean: Tensor, old: int) -> Tensor:
    """Happy's: the unevenness of a `mean` prediction between its first `old` classes and the rest, and inside each."""
    groups = mean[:old], mean[old:]
    return unevenness(torch.stack([group.sum() for group in groups])) + unevenness(groups[0]) + unevenness(groups[1])
