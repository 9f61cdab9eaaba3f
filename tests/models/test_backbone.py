import copy
import hashlib

import pytest
import timm
import torch

import ncenet
from ncenet import NcenetError
from ncenet.models import trunk
from ncenet.models.loading import create_vit, split_vit
from ncenet.models.tail import has_class_token_shortcut, mean_patch
from ncenet.recipes import load_config
from tests.support import randomise, saved_weights


def backbone_config(**settings):
    return load_config("demo", {f"backbone.{key}": value for key, value in settings.items()}).backbone


@pytest.mark.parametrize(
    ("name", "options", "folded"),
    [
        ("vit_small_patch16_224.dino", {}, True),
        ("vit_small_patch14_reg4_dinov2", {}, True),
        ("vit_base_patch16_clip_quickgelu_224", {}, True),
        ("deit_tiny_distilled_patch16_224", {}, True),
        ("deit3_small_patch16_224", {}, True),
        ("vit_tiny_r_s16_p8_224", {}, True),
        ("vit_tiny_patch16_224", {"qk_norm": True}, False),
        ("vit_small_patch16_18x2_224", {}, False),
        ("beit_base_patch16_224", {}, False),
        ("eva02_tiny_patch14_224", {}, False),
        ("vit_small_patch16_dinov3", {}, False),
        ("eva_large_patch14_196", {"embed_dim": 64, "num_heads": 2}, True),
        ("vit_pe_core_tiny_patch16_384", {}, False),
        ("vit_relpos_base_patch16_cls_224", {}, False),
    ],
)
def test_trunk_and_tail_are_timms_model(name, options, folded, monkeypatch):
    torch.manual_seed(0)
    size = 56 if "patch14" in name else 64
    vit = timm.create_model(name, img_size=size, depth=3, num_classes=0, **options).eval().requires_grad_(False)
    for block in vit.blocks:
        for parameter in block.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
    images = torch.randn(3, 3, size, size)
    expected = vit(images)
    assert has_class_token_shortcut(vit.blocks[-1]) == folded
    onednn = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    for dtype, tolerance, packed in (
        (torch.bfloat16, 5e-2, trunk.can_pack(torch.device("cpu"), torch.bfloat16)),
        (torch.float32, 1e-5, False),
        (torch.float32, 1e-5, onednn),
    ):
        monkeypatch.setattr(trunk, "can_pack", lambda *_, packed=packed: packed)
        backbone = split_vit(copy.deepcopy(vit), backbone_config(image_size=size))
        backbone.trunk.specialise(torch.device("cpu"), dtype)
        tokens = backbone.trunk(images)
        with torch.autocast("cpu", enabled=dtype != torch.float32):
            actual = copy.deepcopy(backbone.tail)(tokens)
        assert not tokens.requires_grad
        assert (actual - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(("options", "first_patch"), [({"reg_tokens": 4}, 5), ({"global_pool": "avg"}, 1)])
def test_a_run_from_0_5_keeps_its_class_token_and_mean(options, first_patch):
    vit = randomise(timm.create_model("test_vit", img_size=64, num_classes=0, **options).eval().requires_grad_(False))
    images, checksum = torch.randn(2, 3, 64, 64), hashlib.sha256()
    for name, tensor in vit.named_parameters():
        checksum.update(b"" if "pos" in name else name.encode() + tensor.numpy().tobytes())
    new, old = (split_vit(copy.deepcopy(vit), backbone_config(), only) for only in (False, True))
    assert new.weights_checksum != old.weights_checksum == checksum.hexdigest()
    assert (new.first_patch, old.first_patch) == (first_patch, 1)
    tokens = new.trunk(images)
    torch.testing.assert_close(new.tail(tokens), vit(images), atol=1e-4, rtol=0)
    torch.testing.assert_close(old.tail(tokens), vit.forward_features(images)[:, 0], atol=1e-4, rtol=0)
    patches = torch.layer_norm(tokens[:, -16:], tokens.shape[-1:], eps=1e-6)
    torch.testing.assert_close(mean_patch(tokens, new.first_patch), patches.mean(1))


def test_a_model_that_pools_trains_and_is_opened_again(data, tiny, tmp_path):
    model = timm.create_model("vit_pe_core_tiny_patch16_384", img_size=32)
    torch.save(model.state_dict(), tmp_path / "pe.pth")
    settings = {"backbone.name": "vit_pe_core_tiny_patch16_384", "backbone.weights": tmp_path / "pe.pth"}
    results = ncenet.train(data, tmp_path / "run", overrides=tiny | settings | {"base.epochs": 1}, last_session=0)
    assert ncenet.evaluate(tmp_path / "run") == results
    assert not any("pooling" in name for name in saved_weights(tmp_path / "run"))


def test_a_local_file_is_loaded_and_resized(tmp_path):
    original = randomise(timm.create_model("test_vit"))
    torch.save(original.state_dict(), tmp_path / "vit.pth")
    vit = create_vit(backbone_config(name="test_vit", weights=tmp_path / "vit.pth"))
    assert torch.equal(vit.blocks[5].attn.qkv.weight, original.blocks[5].attn.qkv.weight)
    assert vit.pos_embed.shape[1] == 1 + 16
    with pytest.raises(NcenetError, match="does not load as the weights of vit_tiny"):
        create_vit(backbone_config(name="vit_tiny_patch16_224", weights=tmp_path / "vit.pth"))
    with pytest.raises(NcenetError, match="is not a file"):
        create_vit(backbone_config(weights=tmp_path / "none.pth"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "vit_smal_patch16_224.dino"}, r"Did you mean vit_small_patch16_224\.dino"),
        ({"name": "vit_small_patch16_224.dinoo"}, r"Did you mean vit_small_patch16_224\.dino\?"),
        ({"name": "resnet18"}, "not a ViT with a class token"),
        ({"name": "test_vit3"}, "not a ViT with a class token"),
        ({"name": "cait_xxs24_224"}, "not a ViT with a class token"),
        ({"name": "test_vit", "trained_blocks": 7}, "has 6"),
        ({"name": "test_vit", "image_size": 40}, "patch size, 16"),
        ({"name": "test_vit", "image_size": 8}, "image_size=8"),
    ],
)
def test_refusals(settings, message):
    config = backbone_config(**settings)
    with pytest.raises(NcenetError, match=message):
        split_vit(create_vit(config, pretrained=False), config)
