"""The fast path against two whole timm models with full-width features, in float64."""

import copy
from functools import partial

import pytest
import timm
import torch

from ncenet.methods import NCENet, Step
from ncenet.models.loading import create_vit, split_vit
from ncenet.perf.literal import LiteralModel, incremental_loss
from ncenet.recipes import load_config
from ncenet.runtime.collectives import Rows
from ncenet.runtime.precision import start_runtime
from ncenet.training.objective import Batch, Objective
from tests.support import randomise

COUNT = 7
LABELS = torch.tensor([0, 1, 0, 2, 1, 1, 3])


def base_loss(model, images, config):
    z, labels = model(images), LABELS.repeat(2)
    total = 0
    for i in range(2 * COUNT):
        others = torch.arange(2 * COUNT) != i
        logits = z @ z[i] / config.base.temperature
        log_p = logits - logits[others].exp().sum().log()
        total += -0.35 * log_p[others & (labels == labels[i])].mean() - 0.65 * log_p[(i + COUNT) % (2 * COUNT)]
    return total / (2 * COUNT)


def trained(literal):
    """The literal model's trained parameters, under the product's names."""
    renames = {"vit.": "tail.", "mlp.": "head.mlp.", "last.parametrizations.weight.original1": "head.directions"}
    return {
        next(new + name.removeprefix(old) for old, new in renames.items() if name.startswith(old)): parameter
        for name, parameter in literal.named_parameters()
        if parameter.requires_grad
    }


def assert_exact(vit, config, session, chunk=2 * COUNT):
    size = config.backbone.image_size
    images = torch.randn(2 * COUNT, 3, size, size, dtype=torch.float64)
    teacher = LiteralModel(copy.deepcopy(vit), config).double()
    student = copy.deepcopy(teacher)
    with torch.no_grad():
        for parameter in trained(student).values():
            parameter += 0.3 * parameter.std() * torch.randn_like(parameter)
    expected = incremental_loss(student, teacher, images, config) if session else base_loss(student, images, config)
    expected.backward()

    backbone = split_vit(vit, config.backbone)
    previous, method = (NCENet(config, backbone, [0] * sessions).double() for sessions in (1, session + 1))
    previous.load_state(trained(teacher))
    method.inherit(previous)
    method.load_state(trained(student))
    chunks = [partial(backbone.trunk, part) for part in images.split(chunk)]
    actual = Objective(method, start_runtime("fp32"))(
        Batch(chunks, Step(None if session else LABELS, Rows.even(COUNT)))
    )
    actual = actual["total"]
    actual.backward()

    assert abs(actual.item() - expected.item()) < 1e-9
    for name, weight in method.weights().items():
        gradient = trained(student)[name].grad
        # Within 1e-9 both absolutely and relative to the gradient's size, so a tiny gradient cannot pass for free.
        largest = gradient.abs().max()
        assert largest > 0, name
        assert (weight.grad - gradient).abs().max() < 1e-9 * min(1, largest), name


@pytest.mark.parametrize("session", [0, 1])
def test_the_paper_recipe(session):
    """ViT-B/16 and the 65,536-wide head. Only the image is smaller."""
    torch.manual_seed(0)
    config = load_config("paper", {"backbone.image_size": 32})
    vit = create_vit(config.backbone, pretrained=False).double()
    randomise(vit.blocks[-1].norm1)
    assert_exact(vit, config, session)


@pytest.mark.parametrize(
    ("name", "options", "blocks", "width"),
    [
        ("test_vit", {}, 1, 65536),
        ("test_vit", {"qkv_bias": False}, 1, 0),
        ("test_vit", {"reg_tokens": 2, "init_values": 0.5, "no_embed_class": True}, 3, 64),
        ("test_vit", {"scale_attn_norm": True, "pre_norm": True}, 6, 64),
        ("test_vit", {}, 0, 64),
        ("eva02_tiny_patch14_224", {"depth": 3, "patch_size": 16}, 2, 64),
    ],
)
@pytest.mark.parametrize("session", [0, 1])
@pytest.mark.parametrize("chunk", [2 * COUNT, 4])
def test_other_models_cuts_and_chunks(name, options, blocks, width, session, chunk):
    torch.manual_seed(0)
    settings = {"backbone.image_size": 48, "backbone.trained_blocks": blocks, "head.hidden": 32, "head.width": width}
    vit = timm.create_model(name, img_size=48, num_classes=0, **options)
    assert_exact(randomise(vit).double().eval().requires_grad_(False), load_config("paper", settings), session, chunk)
