import numpy as np
import pytest

from ncenet.discovery.catalogue import Catalogue
from ncenet.discovery.clusters import NONE
from tests.discovery.blobs import FROZEN, WIDTH, World, answer, named

SEEN = dict.fromkeys(range(10), 20)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("labelled", [20, 60])
def test_uneven_new_classes_are_found_once_among_strays(seed, labelled):
    world = World(seed)
    new = {10: 50, 11: 100, 12: 300}
    features, truth = world.draw(SEEN | new)
    catalogue, labels = world.extend(world.catalogue(size=labelled), np.vstack([features, world.outliers(40)]))
    assert len(catalogue) == 13
    assert np.mean(labels[len(truth) :] == NONE) > 0.8
    ids = {label: np.bincount(labels[: len(truth)][truth == label] + 1).argmax() - 1 for label in SEEN | new}
    assert [ids[label] for label in SEEN] == list(SEEN)
    assert sorted(ids[label] for label in new) == [10, 11, 12]

    later, _ = world.extend(catalogue, world.draw(SEEN | new)[0])
    assert len(later) == 13
    features, truth = world.draw(dict.fromkeys(ids, 20))
    assert np.mean(answer(later, features).categories[:, 0] == [ids[label] for label in truth]) > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_nothing_new_and_nothing_but_strays_add_no_category(seed):
    world = World(seed)
    catalogue = world.catalogue()
    for features in (world.draw(SEEN)[0], world.draw({3: 500})[0], world.outliers(200), world.outliers(1)):
        assert len(world.extend(catalogue, features)[0]) == 10


def test_rare_new_classes_are_found_beside_many_tidy_ones():
    random = np.random.default_rng(0)
    means = random.normal(size=(65, 399))
    labelled, batch = np.arange(60 * 20) % 60, np.arange(65 * 35) % 65
    old, new = ((means[rows] + random.normal(size=(len(rows), 399))).astype(np.float32) for rows in (labelled, batch))
    catalogue = Catalogue.fit(named(old), labelled, np.arange(len(old)) < 300, 8, random)
    assert catalogue.outlier_threshold > 0.5
    assert len(catalogue.extended(named(new), None, 8, random)[0]) == 65


@pytest.mark.parametrize("count", [0, 1, 2, 5, 20])
@pytest.mark.parametrize("sizes", [SEEN | {10: 50, 11: 50}, {0: 40}, {10: 40}])
def test_a_given_count_is_obeyed(count, sizes):
    world = World(0)
    catalogue, labels = world.extend(world.catalogue(size=12), world.draw(sizes)[0], count)
    assert len(catalogue) == 10 + count
    assert set(range(10, 10 + count)) <= set(labels)


def test_an_answer_depends_on_its_image_alone_and_survives_saving():
    world = World(0)
    catalogue, features = world.catalogue(), np.vstack([world.draw(SEEN)[0], world.outliers(50)])
    together, alone = answer(catalogue, features), answer(Catalogue.from_arrays(catalogue.arrays()), features[7:8])
    for column, value in zip(together, alone, strict=True):
        np.testing.assert_allclose(column[7:8], value, atol=1e-5)
    assert together.unknown[:200].mean() < 0.1 < 0.9 < together.unknown[200:].mean()
    assert (together.confidences[:, 0] >= together.confidences[:, 1]).all()
    assert together.confidences[:200, 0].mean() > together.confidences[200:, 0].mean()


def test_few_labelled_images_do_not_make_their_classes_look_unknown():
    worlds = [World(seed) for seed in range(20)]
    shares = [answer(world.catalogue(3, 10), world.draw({0: 50, 1: 50})[0]).unknown.mean() for world in worlds]
    assert np.mean(shares) < 0.05


def test_merged_categories_answer_as_one():
    world = World(0)
    features, truth = world.draw(SEEN)
    groups = np.array([0, 1, 2, 3, 4, 5, 6, 2, 8, 2])
    answers = answer(world.catalogue(), features, groups)
    np.testing.assert_array_equal(answers.categories[:, 0], groups[truth])
    assert (answers.categories[:, 0] != answers.categories[:, 1]).all()


def test_categories_follow_the_encoder():
    world = World(0)
    catalogue, before = world.catalogue(), world.draw(SEEN | {10: 300, 11: 300})[0]
    turn = np.linalg.qr(world.random.normal(size=(WIDTH - FROZEN,) * 2))[0].astype(np.float32)

    def trained(features):
        return np.hstack([features[:, :FROZEN], features[:, FROZEN:] @ turn])

    features = trained(world.draw(SEEN)[0])
    stale, followed = (
        answer(one, features) for one in (catalogue, catalogue.after_drift(named(before), named(trained(before))))
    )
    assert followed.typicality.mean() > 1.5 * stale.typicality.mean()


def test_features_that_do_not_vary_are_no_crash():
    labels, random = np.arange(20) % 2, np.random.default_rng(0)
    catalogue = Catalogue.fit(named(np.ones((20, 6), np.float32)), labels, np.arange(20) < 4, 3, random)
    catalogue, *_ = catalogue.extended(named(np.ones((9, 6), np.float32)), None, 3, random)
    assert answer(catalogue, np.ones((1, 6), np.float32)).confidences.tolist() == [[0.5, 0.5]]
