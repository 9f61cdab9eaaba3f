"""Bi-level contrastive knowledge distillation (NCENet, Eq. 8 to 10)."""

from torch import Tensor

from ncenet.distributed import Rows


def bckd_loss(student: Tensor, teacher: Tensor, temperature: float, rows: Rows) -> Tensor:
    """InfoNCE between the two models' features of the same view, anchored on each model in turn.

    Both are [views, own images, width], with `student[a, i] @ teacher[a, j]` the cosine of the two features.
    """

    def anchored(anchors: Tensor, others: Tensor) -> Tensor:
        log_p = (anchors @ rows.gather(others, dim=1).mT / temperature).log_softmax(-1)  # [views, own, all]
        return rows.mean(-log_p.diagonal(rows.own.start, -2, -1))

    return (anchored(student, teacher) + anchored(teacher, student)) / 2  # Eq. 8, 9 and 10
