import numpy as np
import pytest

from ncenet import NcenetError
from ncenet.config import load_protocol
from ncenet.data.splitting import even_shares, split_images


def split_synthetic(protocol, classes, train, test, seed=0):
    labels = np.repeat(np.arange(classes), train + test)
    held = np.tile(np.arange(train + test) >= train, classes)
    names = [str(label) for label in range(classes)]
    return labels, held, split_images(load_protocol(protocol), seed, names, labels, held, np.zeros_like(held))


@pytest.mark.parametrize(
    ("protocol", "classes", "train", "test", "base", "step", "labelled", "new", "seen"),
    [
        ("cifar10", 10, 5000, 1000, 7, 1, 28000, 3000, 2000),
        ("cifar100", 100, 500, 100, 80, 5, 32000, 1500, 2000),
        ("tiny-imagenet", 200, 500, 50, 150, 10, 60000, 3000, 3000),
    ],
)
def test_the_papers_protocols(protocol, classes, train, test, base, step, labelled, new, seen):
    labels, held, splits = split_synthetic(protocol, classes, train, test)
    assert (len(splits["session-0"]), len(splits["validation"])) == (labelled * 3 // 4, labelled // 4)
    assert set(labels[splits["session-0"]]) == set(labels[splits["validation"]]) == set(range(base))
    assert sorted(splits["test"]) == np.flatnonzero(held).tolist()
    for session, known in enumerate(range(base, classes, step), 1):
        counts = np.bincount(labels[splits[f"session-{session}"]])
        assert counts[known:].tolist() == [new // step] * step
        assert counts[:known].sum() == seen
        assert np.ptp(counts[:known]) <= 1
    everything = np.concatenate(list(splits.values()))
    assert len(set(everything)) == len(everything)


@pytest.mark.parametrize(("protocol", "classes"), [("cifar100-happy", 100), ("tiny-imagenet-happy", 200)])
def test_happys_protocols(protocol, classes):
    labels, _, splits = split_synthetic(protocol, classes, 500, 50)
    labelled = np.append(splits["session-0"], splits["validation"])
    assert np.bincount(labels[labelled]).tolist() == [400] * (classes // 2)
    for session, known in enumerate(range(classes // 2, classes, classes // 10), 1):
        drawn = splits[f"session-{session}"]
        assert np.bincount(labels[np.unique(drawn)]).tolist() == [25] * known + [400] * (classes // 10)
        assert not np.isin(drawn, [*labelled, *splits["test"]]).any()
    assert (
        0.15
        < np.isin(splits["session-2"], splits["session-1"])[labels[splits["session-2"]] < classes // 2].mean()
        < 0.35
    )


@pytest.mark.parametrize(
    ("protocol", "steps"),
    [
        ("cifar10-incd", [5, 5]),
        ("cifar100-incd", [80, 20]),
        ("tiny-imagenet-incd", [180, 20]),
        ("cifar100-incd2", [80, 10, 10]),
        ("tiny-imagenet-incd2", [180, 10, 10]),
    ],
)
def test_frosts_protocols(protocol, steps):
    labels, held, splits = split_synthetic(protocol, sum(steps), 50, 10)
    arrival = np.repeat(np.arange(len(steps)), steps)[labels]
    for session in range(len(steps)):
        assert sorted(splits[f"session-{session}"]) == np.flatnonzero((arrival == session) & ~held).tolist()


def test_order_within_a_session_does_not_follow_the_labels():
    labels, _, splits = split_synthetic("cifar100", 100, 500, 100)
    assert abs(np.corrcoef(labels[splits["session-1"]], np.arange(3500))[0, 1]) < 0.06


def test_the_seed_decides_the_split():
    first, again, other = (split_synthetic("digits", 10, 180, 0, seed)[2]["session-1"] for seed in (0, 0, 1))
    assert first.tolist() == again.tolist()
    assert set(first) != set(other)


def test_lite_is_a_subset_with_the_same_sessions():
    full, lite = (split_synthetic(name, 100, 500, 100)[2] for name in ("cifar100", "cifar100-lite"))
    assert (len(lite["session-0"]), len(lite["validation"])) == (80 * 150, 80 * 25)
    for name in ("session-0", "validation"):
        assert set(lite.pop(name)) < set(full.pop(name))
    assert all(np.array_equal(lite[name], full[name]) for name in full)


def test_a_source_too_small_for_the_protocol_is_refused():
    with pytest.raises(NcenetError, match="it has 9 classes of 10"):
        split_synthetic("cifar10", 9, 5000, 10)
    with pytest.raises(NcenetError, match="session 1 needs 2000 images of its 7 seen classes, and 140 are left"):
        split_synthetic("cifar10", 10, 100, 10)


def test_shares_are_as_even_as_the_classes_allow():
    rng = np.random.default_rng(0)
    for _ in range(300):
        available = rng.integers(0, 20, rng.integers(1, 8))
        total = rng.integers(0, available.sum() + 1)
        shares = even_shares(total, available)
        assert shares.sum() == total
        assert (shares <= available).all()
        assert (shares[shares < available] >= shares.max() - 1).all()
