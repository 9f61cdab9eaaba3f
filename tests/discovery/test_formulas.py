"""The vectorised statistics against slow, literal ones."""

import itertools

import numpy as np
import pytest
from sklearn.covariance import oas
from sklearn.linear_model import Ridge

from ncenet.discovery import search, whitening
from ncenet.discovery.calibration import START, Cases
from ncenet.discovery.catalogue import RIDGE
from ncenet.discovery.clusters import NONE, Clusters
from ncenet.discovery.covariance import Covariance
from ncenet.discovery.prototypes import MOST_PROTOTYPES, Prototypes
from ncenet.discovery.whitening import WhitenedSpace, nearest, neighbours, unit
from tests.discovery.blobs import FROZEN, WIDTH, World, named


def clustered(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(NONE, 3, 60)
    return unit(random.normal(size=(4, 12))[labels] + random.normal(size=(60, 12))).astype(np.float32), labels


@pytest.mark.parametrize("seed", range(3))
def test_cosines_leave_each_point_out_of_its_own_cluster(seed):
    points, labels = clustered(seed)
    clusters = Clusters(points, labels)
    for cluster in range(3):
        members = np.flatnonzero(labels == cluster)
        length = np.sqrt(np.mean([points[i] @ points[j] for i, j in itertools.combinations(members, 2)]))
        literal = [np.mean([point @ points[j] for j in members if j != i]) / length for i, point in enumerate(points)]
        np.testing.assert_allclose(clusters.cosines[:, cluster], literal, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_novelty(seed):
    points, labels = clustered(seed)
    prototypes, sizes = unit(np.random.default_rng(9).normal(size=(5, 12))).astype(np.float32), np.arange(10, 15)
    clusters, homes = Clusters(points, labels), (points @ prototypes.T).argmax(1)
    for cluster, value in enumerate(search.Search(points, prototypes, sizes, 0.2, 2).novelty(clusters)):
        inside, cosines, direction = labels == cluster, clusters.cosines[:, cluster], clusters.directions[cluster]
        pulls = np.array(
            [cosines[i] - (points[i] @ prototypes[h]) * (prototypes[h] @ direction) for i, h in enumerate(homes)]
        )
        shares = {home: np.mean(homes[inside] == home) for home in set(homes)}
        weights = [shares[home] / np.sum(homes == home) for home in homes]
        mean = np.average(pulls, weights=weights)
        spread = np.average((pulls - mean) ** 2, weights=weights)
        error = np.sqrt(spread * sum(s**2 * (1 / sizes[h] + 1 / np.sum(homes == h)) for h, s in shares.items()))
        gain = np.mean([cosines[i] - max(0.2, *(prototypes @ points[i])) for i in np.flatnonzero(inside)])
        literal = mean - search.STANDARD_ERRORS * error + search.GAIN_WEIGHT * gain
        assert value == pytest.approx(literal * inside.sum() / (inside.sum() + np.sqrt(60)), abs=1e-5)


@pytest.mark.parametrize("count", [12, 2000])
def test_cosines_are_mahalanobis_ones_under_the_shrunk_covariance(count):
    random = np.random.default_rng(0)
    sample = random.normal(size=(count, 30)) * np.linspace(0.5, 1.5, 30)
    covariance, share = sample.T @ sample / count, max(whitening.SHRINKAGE, oas(sample, assume_centered=True)[1])
    assert (share > whitening.SHRINKAGE) == (count == 12)
    precision = np.linalg.inv((1 - share) * covariance + share * np.trace(covariance) / 30 * np.eye(30))
    centre, pair = random.normal(size=30), random.normal(size=(2, 30))
    products = (pair - centre) @ precision @ (pair - centre).T
    one, other = WhitenedSpace(centre, covariance, count).points(pair)
    assert one @ other == pytest.approx(products[0, 1] / np.sqrt(products.diagonal().prod()), abs=1e-5)


def test_a_mean_of_few_images_scores_like_one_of_many():
    world = World(0)
    whitened = Covariance.of(*world.draw(dict.fromkeys(range(10), 200))).space
    points = whitened.points(world.draw({0: 500})[0])

    def score(count):
        means = np.stack([world.draw({0: count})[0].mean(0) for _ in range(50)])
        return (points @ whitened.directions(means, np.full(50, count)).T).mean()

    assert score(4) == pytest.approx(score(400), rel=0.03)


def test_pooled_covariance_is_that_of_all_residuals():
    world = World(1)
    parts = [world.draw({0: 20, 1: 7}), world.draw({1: 5, 3: 40})]
    residuals = np.vstack([x[y == c] - x[y == c].mean(0) for x, y in parts for c in set(y)])
    pooled = Covariance.of(*parts[0]).pooled(Covariance.of(*parts[1]))
    np.testing.assert_allclose(pooled.matrix, residuals.T @ residuals / (72 - 4), atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_modes_keep_each_categorys_sum_and_count(seed):
    world = World(seed)
    batches = [world.draw({0: 10, 1: 400}), world.draw({0: 100, 1: 90, 2: 1}), world.draw({2: 3, 3: 65})]
    prototypes, whitened = Prototypes.none(WIDTH), Covariance.of(*batches[0]).space
    for batch in batches:
        prototypes = prototypes.grown(*batch, whitened, world.random)
    features, labels = map(np.concatenate, zip(*batches, strict=True))
    for category in range(4):
        own = prototypes.owners == category
        assert 1 <= own.sum() <= MOST_PROTOTYPES
        assert prototypes.counts[own].sum() == np.sum(labels == category)
        mean = np.average(prototypes.means[own], axis=0, weights=prototypes.counts[own])
        np.testing.assert_allclose(mean, features[labels == category].mean(0), atol=1e-4)


def test_drift_is_ridge_regression_and_leaves_the_frozen_part():
    world = World(2)
    catalogue, (before, _) = world.catalogue(), world.draw({0: 100, 11: 100})
    after = before.copy()
    after[:, FROZEN:] = np.tanh(before[:, FROZEN:] - 3)
    energy = np.square(before - before.mean(0)).sum()
    ridge = Ridge(energy * (RIDGE / WIDTH + 1 / 200)).fit(before.astype(float), after - before)
    means, moved = catalogue.prototypes.means, catalogue.after_drift(named(before), named(after)).prototypes.means
    np.testing.assert_allclose(moved, means + ridge.predict(means), atol=1e-3)
    np.testing.assert_array_equal(moved[:, :FROZEN], means[:, :FROZEN])


def test_blocks_change_no_neighbour(monkeypatch):
    points, _ = clustered(0)
    monkeypatch.setattr(whitening, "BLOCK_VALUES", 100)
    literal = np.argsort(-points @ points.T)
    np.testing.assert_array_equal(np.sort(neighbours(points, 5)), np.sort(literal[:, :5]))
    np.testing.assert_array_equal(nearest(points, points[:9])[0], (points @ points[:9].T).argmax(1))


@pytest.mark.parametrize("truth", [0.2, 0.8])
def test_many_cases_decide_a_threshold_and_none_leave_it(truth):
    cases = Cases()
    assert cases.threshold(START.separation, 1) == pytest.approx(START.separation)
    cases.good, cases.bad = [*np.linspace(1.1, 2, 60) * truth], [*np.linspace(0.5, 0.9, 60) * truth]
    assert cases.threshold(START.separation, 1) == pytest.approx(truth, rel=0.15)
