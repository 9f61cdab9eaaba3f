"""Summaries of a session's features, which methods keep in place of its images."""

import torch
from torch import Tensor

from ncenet.discovery.clusters import group_sums
from ncenet.evaluation.kmeans import kmeans
from ncenet.runtime.first_rank import on_first_rank


def class_means(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Return [classes, width], with zeros for an empty class. It sums on the CPU, so that all ranks round alike."""
    sums, counts = group_sums(features.cpu().numpy(), labels.cpu().numpy(), classes)
    return torch.from_numpy(sums / counts.clip(1)[:, None]).to(features)


def class_variances(features: Tensor, labels: Tensor, means: Tensor) -> Tensor:
    """Return [classes, width], with zeros for a class that has under two images."""
    counts = labels.bincount(minlength=len(means))[:, None]
    return class_means((features - means[labels]).square(), labels, len(means)) * counts / (counts - 1).clamp_min(1)


def kmeans_labels(points: Tensor, clusters: int, seed: int) -> Tensor:
    """Return each point's k-means cluster. All ranks call this together."""
    labels = on_first_rank(kmeans)(points.cpu().numpy(), clusters, seed, restarts=1)
    return torch.from_numpy(labels).to(points.device, torch.int64)
