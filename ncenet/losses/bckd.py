"""Bi-level contrastive knowledge distillation (BCKD), and the alternatives that NCENet's Table 6 compares it with.

Equation numbers are those of NCENet (Wang, Wang, Zhao and Qian, arXiv 2412.05573). Except in `kl_loss`, the inputs need
only make `student[a, i] @ teacher[a, j]` the cosine of two features, as L2-normalised features do.
"""

from torch import Tensor

from ncenet.runtime.collectives import Rows


def bckd_loss(student: Tensor, teacher: Tensor, temperature: float, rows: Rows) -> Tensor:
    """Return BCKD (Eq. 10): the mean of the student-anchored and the teacher-anchored InfoNCE losses.

    Args:
        student: [views, own images, width], the features of the model in training.
        teacher: [views, own images, width], the previous session's model's features for the same views. They are not
            detached here.
        temperature: Cosines are divided by this.
        rows: The division of the global batch between ranks.
    """
    return (anchored_loss(student, teacher, temperature, rows) + anchored_loss(teacher, student, temperature, rows)) / 2


def anchored_loss(anchors: Tensor, others: Tensor, temperature: float, rows: Rows) -> Tensor:
    """Return InfoNCE between two models: Eq. 8 if the student is the anchor, and Eq. 9 if the teacher is.

    An anchor's positive is the other model's feature for the same view of the same image. Its negatives are that
    model's features for that view of every other image in the global batch.

    Args:
        anchors: [views, own images, width], one model's features.
        others: [views, own images, width], the other model's features.
        temperature: Cosines are divided by this.
        rows: The division of the global batch between ranks.
    """
    log_p = (anchors @ rows.gather(others, dim=1).mT / temperature).log_softmax(-1)  # [views, own, all]
    return rows.mean(-log_p.diagonal(rows.own.start, -2, -1))


def squared_distance_loss(student: Tensor, teacher: Tensor, rows: Rows) -> Tensor:
    """Return the mean squared distance between the two models' L2-normalised features (MSE in Table 6).

    Args:
        student, teacher: [views, own images, width] each.
        rows: The division of the global batch between ranks.
    """
    return rows.mean(2 - 2 * (student * teacher).sum(-1))


def kl_loss(student: Tensor, teacher: Tensor, temperature: float, rows: Rows) -> Tensor:
    """Return the mean KL(teacher || student) between softmaxes over each feature's entries (KL in Table 6).

    Args:
        student, teacher: [views, own images, width] each. These must be the full-width features, as the loss depends on
            their entries and not only on their cosines.
        temperature: Features are divided by this before the softmax.
        rows: The division of the global batch between ranks.
    """
    log_p, log_q = ((features / temperature).log_softmax(-1) for features in (teacher, student))
    return rows.mean((log_p.exp() * (log_p - log_q)).sum(-1))
