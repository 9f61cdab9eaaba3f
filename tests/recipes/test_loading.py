import pytest
import yaml

from ncenet import NcenetError
from ncenet.config import Config, differences, load_protocol, overridden
from ncenet.config.parsing import keys_of, read_yaml
from ncenet.recipes import load_config
from ncenet.recipes.loading import SHIPPED
from tests.support import protocol_file


@pytest.mark.parametrize(
    ("recipe", "name", "size"),
    [
        ("paper", "vit_base_patch16_224.dino", 224),
        ("default", "vit_base_patch14_dinov2.lvd142m", 224),
        ("small", "vit_small_patch14_dinov2.lvd142m", 112),
        ("demo", "vit_small_patch16_224.dino", 64),
    ],
)
def test_shipped_recipes(recipe, name, size):
    backbone = load_config(recipe).backbone
    assert (backbone.name, backbone.image_size) == (name, size)


def test_paper_recipe_is_the_papers():
    config = load_config("paper")
    assert (config.batch_size, config.head.width, config.cache.views) == (128, 65536, 0)
    assert (config.base.epochs, config.base.lr, config.incremental.epochs, config.incremental.lr) == (
        50,
        0.01,
        20,
        1e-4,
    )
    assert (config.ncrl.weight, config.ncrl.temperature, config.bckd.temperature) == (0.1, 0.07, 0.04)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"base.epoch": 3}, "Did you mean base.epochs"),
        ({"batchsize": 3}, "Did you mean batch_size"),
        ({"epochs": 3}, "base.epochs or incremental.epochs"),
        ({"base.lr": -1}, "base.lr=-1 is not possible"),
        ({"base.lr": "nan"}, "finite"),
        ({"batch_size": 2.5}, "integer"),
        ({"seed": True}, "integer"),
        ({"batch_size": 4, "method": "ncenet"}, "ncrl.neighbours=5 is more than batch_size=4"),
        ({"cache.views": 1}, "two views"),
        ({"precision": "fp8"}, "'bf16'"),
        ({"method": "other"}, "use autonovel, frost, frozen, gcd, happy, ncenet, or a .py file"),
        ({"method": "absent.py"}, "absent.py is not a file"),
        ({"method": "frost", "discovery.count": "estimate"}, "no way to estimate a count"),
        ({"method": "Happy", "discovery.count": "estimate"}, "no way to estimate a count"),
        ({"ncrl.weight": 0}, "no effect on method=frozen. These methods read it: ncenet"),
        ({"method": "ncenet", "incremental.epochs": 0, "ncrl.weight": 0}, "no effect with incremental.epochs=0"),
        ({"ncrl.wieght": 0}, "Did you mean ncrl.weight"),
        ({"bakbone.name": 0}, "Did you mean backbone.name"),
        ({"method": "ncenet", "ncrl.weight": 2}, "ncrl.weight=2 is not possible"),
        ({"method": "gcd", "bckd.loss": "mse"}, "no effect on method=gcd"),
        ({"method": "ncenet", "frost.replay": 0}, "no effect on method=ncenet"),
        ({"method": "autonovel", "frost.replay": 0}, "no effect on method=autonovel"),
        ({"options.weight": 1}, "for a method of your own"),
        ({"backbone.name": "resnet18-scratch", "cache.views": 0}, "needs a pretrained ViT"),
        ({"backbone.name": "resnet18-scratch", "method": "frost"}, "use cache.views=0"),
    ],
)
def test_refusals(overrides, message):
    with pytest.raises(NcenetError, match=message):
        load_config("small", overrides)


@pytest.mark.parametrize(
    "content",
    [
        b"extends: small\nbase:\n  lr: 1e-3\nprecision: fp32\n",
        b"\xef\xbb\xbf# Title\r\n\r\nExtends: Small\r\nBase.LR: '0.001'\r\nprecision: FP32\r\n",
        "extends: small\nbase: {lr: .001}\nprecision: fp32".encode("utf-16"),
    ],
)
def test_a_recipe_file_however_it_is_saved(tmp_path, content):
    (tmp_path / "mine.yaml").write_bytes(content)
    changes = differences(load_config("small"), load_config(tmp_path / "mine.yaml"))
    assert changes == {"base.lr": (0.01, 0.001), "precision": ("auto", "fp32")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2\n", "line 2: seed is set twice"),
        ("seed: [1, 2]\n", "line 1: expected `seed: value`"),
        ("", "no settings"),
        ("seed=1\n", "expected `key: value`"),
        ("base:\n\tlr: 1\n", "not valid YAML"),
        ("extends: mine.yaml\n", "extends itself"),
        ("a: &a {b: *a}\n", "single value"),
        pytest.param("#" * 70000, "too large", id="large"),
    ],
)
def test_bad_recipe_files(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_text(content)
    with pytest.raises(NcenetError, match=message):
        load_config(tmp_path / "mine.yaml")


def test_bad_protocols(tmp_path):
    with pytest.raises(NcenetError, match="one of: cifar10, "):
        load_protocol("cifar1000")
    with pytest.raises(NcenetError, match="Did you mean sessions"):
        load_protocol(protocol_file(tmp_path, sesions=2))
    with pytest.raises(NcenetError, match="fewer than new_classes"):
        load_protocol(protocol_file(tmp_path, new_images=0))


def test_a_recipes_paths_start_at_the_recipe(tmp_path):
    (tmp_path / "parent.yaml").write_text("backbone.weights: vit.pth")
    (tmp_path / "mine.yaml").write_text("extends: parent.yaml")
    assert load_config(tmp_path / "mine.yaml").backbone.weights == str(tmp_path / "vit.pth")


@pytest.mark.parametrize(
    ("recipe", "size", "augmentation", "row"),
    [
        ("frost-cifar10", 32, "shift", (128, 300, 170, 50, 5, 20)),
        ("frost-cifar100", 32, "shift", (256, 300, 0, 300, 25, 2)),
        ("frost-tiny-imagenet", 64, "zoom", (128, 300, 170, 150, 50, 3)),
        ("frost-tiny-imagenet2", 64, "zoom", (128, 200, 170, 150, 50, 3)),
    ],
)
@pytest.mark.parametrize("overrides", [{}, {"method": "autonovel"}])
def test_frosts_published_settings(recipe, size, augmentation, row, overrides):
    config = load_config(recipe, overrides)
    base, later, frost = config.base, config.incremental, config.frost
    assert (config.backbone.image_size, config.backbone.augmentation) == (size, augmentation)
    assert (config.batch_size, later.epochs, later.step_epochs) == row[:3]
    assert (frost.ramp_epochs, frost.consistency, frost.replay_features) == row[3:]
    assert (base.epochs, base.lr, base.step_epochs, config.optimizer.weight_decay) == (200, 0.1, 30, 1e-4)
    assert (frost.top, frost.self_training, frost.replay, frost.distillation) == (5, 0.01, 1, 10)
    assert base.encoder_gradient == later.encoder_gradient == 1


def test_a_named_method_brings_its_settings_beneath_the_users(tmp_path):
    assert load_config("small").incremental.epochs == 0
    assert load_config("small", {"method": "ncenet"}).incremental.epochs == 20
    assert load_config("paper", {"method": "ncenet"}) == load_config("paper")
    happy = load_config("happy")
    assert (happy.base.epochs, happy.base.lr, happy.incremental.epochs, happy.incremental.lr) == (100, 0.1, 30, 0.01)
    (tmp_path / "mine.yaml").write_text("extends: paper\nbase.lr: 0.5")
    config = load_config(tmp_path / "mine.yaml", {"method": "happy", "incremental.epochs": 2})
    assert (config.base.lr, config.incremental.epochs, config.incremental.lr) == (0.5, 2, 0.01)


@pytest.mark.parametrize("recipe", sorted(path.stem for path in SHIPPED.glob("*.yaml")))
def test_a_recipe_names_the_method_that_it_runs(recipe):
    config = load_config(recipe)
    assert (config.method == "frozen") == (config.incremental.epochs == 0)
    assert load_config(recipe, {"method": config.method}) == config


def test_asking_for_incremental_epochs_alone_selects_ncenet(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: small\nincremental.epochs: 20")
    named = load_config("small", {"method": "ncenet"})
    assert load_config("small", {"incremental.epochs": 20}) == load_config(tmp_path / "mine.yaml") == named
    assert load_config("small", {"method": "frozen", "incremental.epochs": 20}).method == "frozen"
    (tmp_path / "saved.yaml").write_text(yaml.safe_dump(load_config("small").model_dump()))
    assert load_config(tmp_path / "saved.yaml", {"incremental.epochs": 20}) == named
    (tmp_path / "frozen.yaml").write_text("extends: demo\nmethod: frozen")
    assert load_config(tmp_path / "frozen.yaml").method == "frozen"


def test_a_config_has_only_its_own_methods_sections():
    found = {name: set(load_config("paper", {"method": name}).method_sections) for name in ("gcd", "ncenet", "frost")}
    assert found == {"gcd": set(), "ncenet": {"ncrl", "bckd"}, "frost": {"frost"}}


def test_general_keys_have_their_defaults_in_the_default_recipe_alone():
    assert set(read_yaml(SHIPPED / "default.yaml")) == set(keys_of(Config))
    sections = [field.annotation for field in Config.model_fields.values() if hasattr(field.annotation, "model_fields")]
    fields = {name: field for model in (Config, *sections) for name, field in model.model_fields.items()}
    assert [name for name, field in fields.items() if not field.is_required()] == ["options"]


def test_repeating_a_methods_setting_changes_nothing():
    config = load_config("paper")
    assert overridden(config, {"ncrl.weight": "0.1", "bckd.loss": "Both"}) == config
    assert list(differences(config, overridden(config, {"ncrl.weight": 0.5}))) == ["ncrl.weight"]
