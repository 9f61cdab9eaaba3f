"""Each loss is checked against its equation, written with loops over plain numbers."""

import math
from statistics import fmean

import pytest
import torch
from torch.nn import functional as F

from ncenet.losses.bckd import bckd_loss
from ncenet.losses.contrastive import Contrast
from ncenet.losses.ncrl import commonalities, ncrl_loss
from ncenet.runtime.collectives import Rows

pytestmark = pytest.mark.parametrize("count", [1, 2, 5, 9])


def features(count, seed=0):
    generator = torch.Generator().manual_seed(100 * seed + count)
    return F.normalize(torch.randn(2, count, 6, dtype=torch.float64, generator=generator), dim=-1)


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def probability(anchor, chosen, among, temperature):
    return math.exp(dot(anchor, chosen) / temperature) / sum(math.exp(dot(anchor, z) / temperature) for z in among)


def test_equations_1_and_2(count):
    z, labels = features(count), torch.arange(count) % 3
    flat, classes = z.flatten(0, 1).tolist(), labels.tolist() * 2

    def term(i, q):
        return -math.log(probability(flat[i], flat[q], flat[:i] + flat[i + 1 :], 0.1))

    views = range(2 * count)
    supervised = fmean(fmean(term(i, q) for q in views if q != i and classes[q] == classes[i]) for i in views)
    info_nce = fmean(term(i, (i + count) % (2 * count)) for i in views)
    contrast = Contrast(z, z, 0.1, Rows.even(count))
    actual = [contrast.supervised(labels).item(), contrast.info_nce().item()]
    assert actual == pytest.approx([supervised, info_nce], abs=1e-12)


def test_equations_5_to_7(count):
    z, terms = features(count), []
    for one, other in (z.tolist(), z.flip(0).tolist()):
        neighbours = [sorted(one, key=lambda q, anchor=anchor: -dot(anchor, q))[:3] for anchor in one]
        mu = [[fmean(column) for column in zip(*near, strict=True)] for near in neighbours]
        for a, b in zip(one, other, strict=True):
            terms.append(-sum(probability(a, m, mu, 0.07) * math.log(probability(b, m, mu, 1)) for m in mu))
    rows = Rows.even(count)
    assert ncrl_loss(z, commonalities(z, z, 3, None, rows), 0.07, rows).item() == pytest.approx(fmean(terms), abs=1e-12)


def test_equations_8_to_10(count):
    student, teacher, terms = features(count), features(count, 1), []
    for new, old in zip(student.tolist(), teacher.tolist(), strict=True):
        for j in range(count):
            terms += [
                -math.log(probability(new[j], old[j], old, 0.04)),
                -math.log(probability(old[j], new[j], new, 0.04)),
            ]
    assert bckd_loss(student, teacher, 0.04, Rows.even(count)).item() == pytest.approx(fmean(terms), abs=1e-12)
