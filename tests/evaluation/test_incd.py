import itertools

import numpy as np
import pytest

from ncenet.evaluation.incd import score


@pytest.mark.parametrize("seed", range(5))
def test_scores_against_every_possible_matching(seed):
    random, firsts = np.random.default_rng(seed), {4: 3, 7: 2}
    labels = np.arange(400) % 9

    def noisy(answers, classes):
        return np.where(random.random(400) < 0.7, answers, random.integers(classes, size=400))

    outputs = np.concatenate([np.arange(4), *(first + random.permutation(count) for first, count in firsts.items())])
    joint = noisy(outputs[labels], 9)
    clusters = [noisy((outputs[labels] - first) % count, count) for first, count in firsts.items()]
    actual, right = score(joint, clusters, labels, [4, 3, 2]), list(joint[labels < 4] == labels[labels < 4])
    assert actual["old"] == pytest.approx(100 * np.mean(right), abs=1e-3)
    for (first, count), answers, step in zip(firsts.items(), clusters, actual["steps"], strict=True):
        own = [i for i in range(400) if first <= labels[i] < first + count]
        matchings = itertools.permutations(range(first, first + count))
        head_accuracy, class_of = max(
            (np.mean([class_of[answers[i]] == labels[i] for i in own]), class_of) for class_of in matchings
        )
        hits = [first <= joint[i] < first + count and class_of[joint[i] - first] == labels[i] for i in own]
        assert step == pytest.approx({"new_j": 100 * np.mean(hits), "new_n": 100 * head_accuracy}, abs=1e-3)
        right += hits
    assert actual["all"] == pytest.approx(100 * np.mean(right), abs=1e-3)


def test_the_joint_head_gets_no_matching_of_its_own():
    labels = np.arange(4)
    assert score(np.array([1, 0, 3, 2]), [np.array([0, 0, 0, 1])], labels, [2, 2]) == {
        "all": 0,
        "old": 0,
        "new_j": 0,
        "new_n": 100,
        "steps": [{"new_j": 0, "new_n": 100}],
    }
