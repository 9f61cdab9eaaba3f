"""A ResNet, with its batch normalisation, trains to the same weights on several ranks as in one process.

These tests replace each ReLU with the smooth SiLU. Ranks add numbers in another order than one process does, so a few
inputs of a ReLU round to the other side of zero, where its gradient jumps. That alone changes the weights by up to a
sixth of what training does, and would hide a small error. tests/models/test_batch_norm.py keeps the ReLUs, in float64.
"""

from itertools import pairwise

import pytest
import torch

import ncenet
from tests.runtime.jobs import launch
from tests.support import protocol_file, saved_weights

pytestmark = pytest.mark.slow

TOLERANCE = 1e-5
RECIPE = "frost-cifar10"
SETTINGS = {
    "backbone.image_size": 16,
    "batch_size": 16,
    "precision": "fp32",
    "discovery.count": "given",
    "evaluation.restarts": 1,
    "base.epochs": 1,
    "incremental.epochs": 2,
    "incremental.lr": 0.02,  # At the recipe's 0.1, so few images magnify rounding errors from step to step.
}
METHOD = """
from pathlib import Path

from torch import nn
from torch.nn import functional as F

from ncenet.methods import FRoST


def normalise_per_rank(layer, inputs, output):
    return F.batch_norm(inputs[0], None, None, layer.weight, layer.bias, training=True) if layer.training else output


class Smooth(FRoST):
    options = {"per_rank": False}

    def __init__(self, *arguments):
        super().__init__(*arguments)
        for name, layer in list(self.tail.named_modules()):
            if isinstance(layer, nn.ReLU):
                self.tail.set_submodule(name, nn.SiLU())
            if isinstance(layer, nn.BatchNorm2d) and self.options["per_rank"]:
                layer.register_forward_hook(normalise_per_rank)

    def session_losses(self, features, step):
        if not features[0].numel():
            Path(__file__).with_name("a-rank-had-no-image").touch()
        return super().session_losses(features, step)
"""


def settings_in(folder):
    """Write the method's file into `folder`, and return the settings that use it."""
    (folder / "smooth.py").write_text(METHOD)
    return SETTINGS | {"method": folder / "smooth.py"}


def assert_same_model(run, other):
    """Compare all that the sessions saved. The relative tolerance is for the running variances, which can be large."""
    torch.testing.assert_close(saved_weights(run), saved_weights(other), rtol=TOLERANCE, atol=TOLERANCE)


def convolutions(run, session):
    """Return the weights of the convolutions that every session trains."""
    weights = saved_weights(run).items()
    return [weight for name, weight in weights if name.startswith(f"{session}/tail.late.") and weight.ndim == 4]


def smallest_gap(first, second):
    """Return the largest difference within the pair of tensors that differs least."""
    return min((one - other).abs().max().item() for one, other in zip(first, second, strict=True))


def train_in_one_process(data, folder):
    """Train the run to compare with, and check that each session moves each convolution far beyond the tolerance."""
    run, untrained, settings = folder / "one", folder / "untrained", settings_in(folder)
    ncenet.train(data, run, RECIPE, settings)
    ncenet.train(data, untrained, RECIPE, settings | {"base.epochs": 0, "incremental.epochs": 0})
    history = [convolutions(untrained, 0), *(convolutions(run, session) for session in range(3))]
    for before, after in pairwise(history):
        assert smallest_gap(before, after) > 30 * TOLERANCE
    return run


@pytest.fixture(scope="module")
def one_process(pairs, tmp_path_factory):
    return train_in_one_process(pairs, tmp_path_factory.mktemp("resnet"))


@pytest.mark.parametrize("config", ["two_cpus", "zero3 --num_processes 3"])
def test_batch_normalisation_spans_the_ranks(one_process, pairs, tmp_path, config):
    launch(config, pairs, tmp_path / "run", {"--recipe": RECIPE} | settings_in(tmp_path))
    assert_same_model(tmp_path / "run", one_process)


def test_batch_normalisation_with_a_rank_that_has_no_image(source, tmp_path):
    data = tmp_path / "data"
    ncenet.prepare(source, data, protocol_file(tmp_path, new_images=1, seen_images=1, max_labelled=6))
    one_process = train_in_one_process(data, tmp_path)
    launch("multi_gpu --num_processes 3", data, tmp_path / "run", {"--recipe": RECIPE} | settings_in(tmp_path))
    assert (tmp_path / "a-rank-had-no-image").exists()
    assert_same_model(tmp_path / "run", one_process)


def test_the_comparison_fails_if_each_rank_normalises_its_own_images(one_process, pairs, tmp_path):
    """This is the negative control. The base session is enough to show the difference."""
    settings = settings_in(tmp_path) | {"options.per_rank": True, "incremental.epochs": 0}
    ncenet.train(pairs, tmp_path / "one", RECIPE, settings)
    launch("two_cpus", pairs, tmp_path / "run", {"--recipe": RECIPE} | settings)
    expected = convolutions(one_process, 0)
    # The option changes nothing in one process, so the ranks are what makes the difference.
    torch.testing.assert_close(convolutions(tmp_path / "one", 0), expected, rtol=0, atol=TOLERANCE)
    with pytest.raises(AssertionError, match="not close"):
        assert_same_model(tmp_path / "run", tmp_path / "one")
    assert smallest_gap(convolutions(tmp_path / "run", 0), expected) > 30 * TOLERANCE
