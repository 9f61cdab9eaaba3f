import itertools

import numpy as np
import pytest
from sklearn.cluster import KMeans

from ncenet.evaluation.clustering import score, validation_accuracy
from ncenet.evaluation.kmeans import kmeans


def best_accuracy(clusters, labels):
    return max(100 * np.mean(np.array(names)[clusters] == labels) for names in itertools.permutations(range(5)))


def test_scores_against_every_possible_matching():
    rng = np.random.default_rng(0)
    for _ in range(20):
        labels, clusters = rng.integers(5, size=(2, 60))
        old, scores = labels < 3, score(clusters, labels, 5, 3)
        assert scores["all"] == pytest.approx(best_accuracy(clusters, labels), abs=1e-3)
        assert scores["all"] == pytest.approx(old.mean() * scores["old"] + (~old).mean() * scores["new"], abs=1e-3)
        assert scores["old_separate"] == pytest.approx(best_accuracy(clusters[old], labels[old]), abs=1e-3)
        assert scores["new_separate"] == pytest.approx(best_accuracy(clusters[~old], labels[~old]), abs=1e-3)


def test_separate_matchings_overrate_a_new_class_that_merged_with_an_old_one():
    scores = score(np.array([1, 1, 1, 1]), np.array([0, 0, 0, 1]), 2, 1)
    assert scores == {"all": 75, "old": 100, "new": 0, "old_separate": 100, "new_separate": 100}


def test_well_separated_classes_are_found():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=200)
    features = np.eye(4)[labels] + rng.normal(0, 0.05, (200, 4))
    scores = score(kmeans(features, 4, 0, 3), labels, 4, 4)
    assert (scores["all"], scores["new"], scores["new_separate"]) == (100, None, None)
    assert validation_accuracy(features, labels * 2) == 100
    assert validation_accuracy(features, rng.permutation(labels)) < 45


@pytest.mark.parametrize(("dtype", "clusters", "restarts"), [("f4", 12, 1), ("f4", 30, 4), ("f8", 5, 20), ("f4", 1, 2)])
def test_a_seed_gives_the_clusters_of_scikit_learn(dtype, clusters, restarts):
    for seed in range(3):
        points = np.random.default_rng(seed).normal(3, 1, (300, 8)).astype(dtype)
        expected = KMeans(clusters, n_init=restarts, random_state=seed).fit_predict(points)
        np.testing.assert_array_equal(kmeans(points, clusters, seed, restarts), expected)


def test_collapsed_features_are_one_cluster():
    assert len(set(kmeans(np.ones((20, 4), np.float32), 3, 0, 2))) == 1
