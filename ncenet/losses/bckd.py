"""Bi-level contrastive knowledge distillation (NCENet, Eq. 8 to 10), and the rivals of its Table 6.

`student` and `teacher` are [views, own images, width], with `student[a, i] @ teacher[a, j]` the cosine of two features.
"""

from torch import Tensor

from ncenet.runtime.collectives import Rows


def bckd_loss(student: Tensor, teacher: Tensor, temperature: float, rows: Rows) -> Tensor:
    """Eq. 10."""
    return (anchored_loss(student, teacher, temperature, rows) + anchored_loss(teacher, student, temperature, rows)) / 2


def anchored_loss(anchors: Tensor, others: Tensor, temperature: float, rows: Rows) -> Tensor:
    """InfoNCE between two models' features of the same view: Eq. 8 from the student, and Eq. 9 from the teacher."""
    log_p = (anchors @ rows.gather(others, dim=1).mT / temperature).log_softmax(-1)  # [views, own, all]
    return rows.mean(-log_p.diagonal(rows.own.start, -2, -1))


def squared_distance_loss(student: Tensor, teacher: Tensor, rows: Rows) -> Tensor:
    """The mean squared distance between the two models' unit features."""
    return rows.mean(2 - 2 * (student * teacher).sum(-1))


def kl_loss(student: Tensor, teacher: Tensor, temperature: float, rows: Rows) -> Tensor:
    """KL(teacher || student) between softmaxes over each feature's entries, so both must be the whole features."""
    log_p, log_q = ((features / temperature).log_softmax(-1) for features in (teacher, student))
    return rows.mean((log_p.exp() * (log_p - log_q)).sum(-1))
