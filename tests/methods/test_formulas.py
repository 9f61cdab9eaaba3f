"""Each method's losses against its paper, written with loops, in value and in gradient."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from ncenet.methods import Step, Survey
from ncenet.methods.registry import find_method
from ncenet.models.backbone import Backbone
from ncenet.recipes import load_config
from ncenet.runtime.collectives import Rows
from tests.support import randomise

COUNT, WIDTH, CLASSES = 9, 6, [3, 2, 3]
LABELS = torch.arange(COUNT) % 3
VIEWS = [(view, image) for view in (0, 1) for image in range(COUNT)]
SMALL = {"head.hidden": 8, "head.bottleneck": 4, "head.width": 10}


class Nothing(torch.nn.Identity):
    def leave_base(self):
        pass


def noise(seed, *shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def survey(session):
    features = noise(100 + session, 60, WIDTH) + session
    return Survey(lambda: features, None if session else torch.arange(60) % 3)


@torch.no_grad()
def build(name, session, settings=None):
    """As the loop would have it, with random moves for training."""
    config, method = load_config("paper", {"method": name} | SMALL | (settings or {})), None
    torch.manual_seed(0)
    for number in range(session + 1):
        previous, backbone = method, Backbone(None, Nothing(), None, (), WIDTH, "", "")
        method = find_method(config)(config, backbone, CLASSES[: number + 1]).double()
        if previous:
            previous.finish(survey(number - 1))
            method.inherit(previous)
        method.begin(survey(number))
        method.begin_epoch(survey(number))
        randomise(method, number)
    return method


def check(method, literal, epoch=0):
    """`literal` takes the features, the last session's, and the step's generator."""
    now, before = noise(1, 2, COUNT, WIDTH).requires_grad_(), noise(1, 2, COUNT, WIDTH) + noise(2, 2, COUNT, WIDTH) / 3
    step = Step(None, Rows.even(COUNT), epoch, np.random.default_rng(5))
    actual = method.session_losses([now, before], step) if method.session else method.base_losses([now], LABELS, step)
    expected = literal(now, before, np.random.default_rng(5))
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-10)
    inputs = [now, *method.weights().values()]
    gradients = (torch.autograd.grad(losses["total"], inputs, materialize_grads=True) for losses in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-10)


def mean(terms):
    terms = list(terms)
    return sum(terms) / len(terms)


def unit(vector):
    return vector / vector.square().sum().sqrt()


def softmax(logits):
    return logits.exp() / logits.exp().sum()


def project(head, features):
    return {at: unit(F.normalize(head.directions, dim=1) @ unit(head.mlp(features[at]))) for at in VIEWS}


def contrast(z, temperature, is_positive):
    def term(i, q):
        return -((z[i] @ z[q] / temperature).exp() / sum((z[i] @ z[k] / temperature).exp() for k in z if k != i)).log()

    return mean(mean(term(i, q) for q in z if q != i and is_positive(i[1], q[1])) for i in z)


def info_nce(z, temperature):
    return contrast(z, temperature, lambda i, j: i == j)


def test_gcds_sessions():
    method = build("gcd", 1)
    check(method, lambda now, *_: dict.fromkeys(["total", "info_nce"], info_nce(project(method.head, now), 0.1)))


@pytest.mark.parametrize(
    "settings",
    [
        {"ncrl.weight": 0},
        {"ncrl.weight": 1},
        {"ncrl.threshold": 0.7},
        {"ncrl.threshold": 1},
        *({"ncrl.prototypes": kind, "ncrl.prototype_count": 4} for kind in ("random", "kmeans")),
        *({"bckd.loss": kind} for kind in ("student", "teacher", "mse", "kl")),
    ],
    ids=str,
)
def test_ncenets_ablations(settings):
    method = build("ncenet", 1, settings)

    def literal(now, before, _):
        z, old = project(method.head, now), project(method.previous.head, before)

        def prototypes(view):
            if "ncrl.prototypes" in settings:
                return method.prototypes @ F.normalize(method.head.directions, dim=1).T
            own = [z[view, image] for image in range(COUNT)]
            if least := settings.get("ncrl.threshold"):
                return torch.stack([mean(b for b in own if a is b or a @ b >= least) for a in own])
            return torch.stack([mean(sorted(own, key=lambda b, a=a: -(a @ b).item())[:5]) for a in own])

        def anchored(one, other):
            return mean(
                -softmax(torch.stack([one[v, i] @ other[v, j] for j in range(COUNT)]) / 0.04)[i].log() for v, i in VIEWS
            )

        mu = [prototypes(view).detach() for view in (0, 1)]
        ncrl = mean(-softmax(mu[v] @ z[v, i] / 0.07).detach() @ softmax(mu[v] @ z[1 - v, i]).log() for v, i in VIEWS)
        bckd = {
            "both": (anchored(z, old) + anchored(old, z)) / 2,
            "student": anchored(z, old),
            "teacher": anchored(old, z),
            "mse": mean((z[at] - old[at]).square().sum() for at in VIEWS),
            "kl": mean(
                softmax(old[at] / 0.04) @ (softmax(old[at] / 0.04) / softmax(z[at] / 0.04)).log() for at in VIEWS
            ),
        }[settings.get("bckd.loss", "both")]
        weight = settings.get("ncrl.weight", 0.1)
        return {"total": weight * ncrl + (1 - weight) * bckd, "ncrl": ncrl, "bckd": bckd}

    check(method, literal)


@torch.no_grad()
def test_table_5s_prototypes():
    """In the head's wide space, random ones are unit vectors, and k-means' are the means of their nearest features."""
    for kind in ("random", "kmeans"):
        method = build("ncenet", 1, {"ncrl.prototypes": kind, "ncrl.prototype_count": 4})
        method.begin(survey(1))
        method.begin_epoch(survey(1))
        prototypes = method.prototypes @ F.normalize(method.head.directions, dim=1).T
        if kind == "random":
            assert prototypes.norm(dim=1).tolist() == pytest.approx([1] * 4)
        else:
            z = method.head(survey(1).features).whole()
            nearest = torch.cdist(z, prototypes).argmin(1)
            torch.testing.assert_close(prototypes, torch.stack([z[nearest == k].mean(0) for k in range(4)]))


def standardised(features, session):
    """The widest spread is the largest singular value of the centred features."""
    seen = survey(session).features
    return (features - seen.mean(0)) * 13 / (torch.linalg.svdvals(seen - seen.mean(0))[0] / math.sqrt(len(seen)))


def test_frosts_base_session():
    method = build("frost", 0)

    def literal(now, *_):
        loss = mean(-softmax(method.joint(standardised(now[v, i], 0)))[LABELS[i]].log() for v, i in VIEWS)
        return {"total": loss, "cross_entropy": loss}

    check(method, literal)


@pytest.mark.parametrize(("name", "session", "epoch"), [("frost", 1, 2), ("frost", 2, 9), ("autonovel", 2, 0)])
def test_frosts_sessions(name, session, epoch):
    settings = {"frost.top": 2, "frost.ramp_epochs": 4, "frost.consistency": 7}
    if name == "frost":
        settings |= {
            "frost.self_training": 0.3,
            "frost.replay": 0.6,
            "frost.replay_features": 3,
            "frost.distillation": 9,
        }
    method, old = build(name, session, settings), sum(CLASSES[:session])
    method.novel[-1].weight.data /= 10  # A saturated softmax would leave no gradient to compare.

    groups = [standardised(survey(0).features[label::3], 0) for label in range(3)]
    if session == 2:
        features = survey(1).features
        chosen = method.previous.novel[0](standardised(features, 1)).argmax(1)
        groups += [standardised(features[chosen == label], 0) for label in range(2)]

    def literal(now, before, random):
        own, now, before = standardised(now, session), standardised(now, 0), standardised(before, 0)
        p = {at: softmax(method.novel[-1](own[at])) for at in VIEWS}
        top = [set(sorted(range(WIDTH), key=lambda d, i=i: -own[0, i, d].item())[:2]) for i in range(COUNT)]
        pairs = [(top[i] == top[j], p[0, i] @ p[1, j]) for i in range(COUNT) for j in range(COUNT)]
        assert COUNT < sum(same for same, _ in pairs) < COUNT**2
        r = math.exp(-5 * (1 - min(epoch / 4, 1)) ** 2)
        losses = {
            "rank_statistics": mean(-((chance if same else 1 - chance) + 1e-7).log() for same, chance in pairs),
            "consistency": mean((p[0, i][k] - p[1, i][k]) ** 2 for i in range(COUNT) for k in range(CLASSES[session])),
        }
        total = losses["rank_statistics"] + 7 * r * losses["consistency"]
        if name == "frost":
            deviation = mean(group.std(0) for group in groups)
            draws = torch.from_numpy(random.standard_normal((3, old, WIDTH), "f"))
            replayed = [(groups[k].mean(0) + deviation * draws[n, k], k) for n in range(3) for k in range(old)]
            losses |= {
                "self_training": mean(
                    -softmax(method.joint(now[0, i]))[old + p[0, i].argmax()].log() for i in range(COUNT)
                ),
                "replay": mean(-softmax(method.joint(feature))[label].log() for feature, label in replayed),
                "distillation": (unit(now[0]) - unit(before[0])).square().sum().sqrt(),
            }
            total = total + 0.3 * r * losses["self_training"] + 0.6 * losses["replay"] + 9 * losses["distillation"]
        return {"total": total} | losses

    check(method, literal, epoch)


@pytest.mark.parametrize(("session", "share"), [(0, 0.5), (1, 0.25)])
def test_the_encoder_gets_a_share_of_its_gradient(session, share):
    tokens = noise(0, 4, WIDTH).requires_grad_()
    features = build("gcd", session, {"base.encoder_gradient": 0.5, "incremental.encoder_gradient": 0.25}).encode(
        tokens
    )[0]
    features.sum().backward()
    assert torch.equal(features, tokens)
    assert tokens.grad.unique().tolist() == [share]


@torch.no_grad()
def test_frosts_new_rows_and_autonovels_answers():
    method = build("autonovel", 2)
    features = noise(3, 4, WIDTH)
    heads = [head(standardised(features, session)) for session, head in enumerate([method.joint, *method.novel])]
    torch.testing.assert_close(method.classify(features), torch.hstack([heads[0][:, :3], *heads[1:]]))
    method.begin(survey(2))
    assert method.joint.bias[5:].tolist() == [method.joint.bias[:5].min().item() - 1] * 3


@pytest.mark.parametrize("session", [0, 1, 2])
def test_happy(session):
    method, old = build("happy", session), sum(CLASSES[:session])

    def cosines(feature, model=method):
        return torch.stack([unit(row) @ unit(feature) for row in model.classifier])

    def shortfall(shares):
        return sum(share / sum(shares) * (share / sum(shares)).log() for share in shares) + math.log(len(shares))

    def literal(now, before, random):
        z, p = project(method.head, now), {at: softmax(cosines(now[at]) / 0.1) for at in VIEWS}
        average = mean(p.values())
        losses = {
            "self_distillation": mean(
                -softmax(cosines(now[1 - v, i]) / 0.05).detach() @ p[v, i].log() for v, i in VIEWS
            ),
            "entropy": shortfall(average),
            "info_nce": info_nce(z, 1),
        }
        if not session:
            labelled = {
                "cross_entropy": mean(-p[v, i][LABELS[i]].log() for v, i in VIEWS),
                "supervised": contrast(z, 0.07, lambda i, j: LABELS[i] == LABELS[j]),
            }
            return {"total": 0.35 * sum(labelled.values()) + 0.65 * sum(losses.values())} | labelled | losses

        groups = [F.normalize(survey(0).features[label::3]) for label in range(3)]
        deviation = mean(group.var(0).mean() for group in groups).sqrt()
        if session == 2:
            points = F.normalize(survey(1).features)
            chosen = torch.stack([cosines(point, method.previous).argmax() for point in points])
            groups += [points[chosen == label] for label in (3, 4)]
        means = [unit(group.mean(0)) for group in groups]
        probabilities = softmax(torch.stack([mean(a @ b for b in means if b is not a) for a in means]) / 0.1)
        drawn = random.choice(old, 2 * COUNT, p=probabilities.numpy())
        draws = torch.from_numpy(random.standard_normal((2 * COUNT, WIDTH), "f")).double()
        parts = average[:old], average[old:]
        losses |= {
            "entropy": shortfall([part.sum() for part in parts]) + shortfall(parts[0]) + shortfall(parts[1]),
            "distillation": mean((unit(now[at]) - unit(before[at])).square().sum() for at in VIEWS),
            "replay": mean(
                -softmax(cosines(means[k] + deviation * draw) / 0.1)[k].log()
                for k, draw in zip(drawn, draws, strict=True)
            ),
        }
        return {"total": sum(losses.values())} | losses

    check(method, literal)


@torch.no_grad()
def test_happys_new_rows_start_at_the_centres_least_like_an_old_row():
    method, axes = build("happy", 1), torch.eye(WIDTH, dtype=torch.float64)
    method.classifier[:3] = axes[:3]
    method.begin(Survey(lambda: axes[:5].repeat(10, 1) + noise(0, 50, WIDTH) / 100, None))
    assert sorted(method.classifier[3:].argmax(1).tolist()) == [3, 4]
