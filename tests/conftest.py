import re
import shutil
import socket

import pytest
import timm
import torch
from safetensors.torch import save_file

import ncenet
from tests.support import ROOT, class_folders, loose_images, protocol_file, randomise


@pytest.fixture(autouse=True, scope="session")
def state_folder(tmp_path_factory):
    """Where ncenet remembers the files that its user has named."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NCENET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Settings for a six-block ViT with random weights from a local file."""
    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("weights") / "vit.safetensors"
    save_file(randomise(timm.create_model("test_vit", img_size=32)).state_dict(), weights)
    return {
        "backbone.name": "test_vit",
        "backbone.weights": weights,
        "backbone.image_size": 32,
        "head.hidden": 768,
        "head.bottleneck": 64,
        "head.width": 128,
        "batch_size": 8,
        "base.epochs": 3,
        "incremental.epochs": 3,
        "base.lr": 0.005,
        "incremental.lr": 0.005,
        "precision": "fp32",
        "evaluation.restarts": 2,
    }


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="session")
def data(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    ncenet.prepare(source, folder / "data", protocol_file(folder))
    return folder / "data"


@pytest.fixture(scope="session")
def reference(data, tiny, tmp_path_factory):
    """An undisturbed run from a cold cache. Tests only read it."""
    folder = tmp_path_factory.mktemp("reference")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NCENET_CACHE", str(folder / "cache"))
        ncenet.train(data, folder / "run", overrides=tiny)
    return folder / "run"


@pytest.fixture
def closed_port():
    """A local port that is ours and refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.fixture(scope="session")
def week(tmp_path_factory):
    """Two new classes among the six labelled ones. A file's name starts with its class."""
    return loose_images(tmp_path_factory.mktemp("week"), dict.fromkeys(range(6), 8) | {6: 40, 7: 30}, start=100)


@pytest.fixture(scope="session")
def usual(tiny):
    """The tiny model with the default method, as users get it: sessions do not train."""
    return {key: value for key, value in tiny.items() if not key.startswith("incremental.")}


@pytest.fixture(scope="session")
def stages(usual, week, tmp_path_factory):
    return fit_and_discover(usual, week, tmp_path_factory.mktemp("stages"))


@pytest.fixture(scope="session")
def trained_stages(tiny, week, tmp_path_factory):
    """The same with NCENet's sessions."""
    return fit_and_discover(tiny, week, tmp_path_factory.mktemp("trained"))


def fit_and_discover(settings, week, folder):
    """Keep a run after `fit` and after `discover`, with the labelled images deleted in between."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NCENET_CACHE", str(folder / "cache"))
        ncenet.fit(class_folders(folder / "labelled", classes=6, count=10), folder / "fitted", overrides=settings)
        shutil.rmtree(folder / "labelled")
        ncenet.discover(shutil.copytree(folder / "fitted", folder / "grown"), week)
    return folder


@pytest.fixture
def fitted(stages, tmp_path):
    return shutil.copytree(stages / "fitted", tmp_path / "fitted")


@pytest.fixture
def grown(stages, tmp_path):
    return shutil.copytree(stages / "grown", tmp_path / "grown")


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """Data with two new classes in each of two sessions."""
    folder = tmp_path_factory.mktemp("pairs")
    protocol = protocol_file(folder, new_classes=2, new_images=14, seen_images=3)
    ncenet.prepare(class_folders(folder / "source", 7, 20), folder / "data", protocol)
    return folder / "data"


@pytest.fixture(scope="session")
def own_method(tmp_path_factory):
    """The one that the docs show."""
    path = tmp_path_factory.mktemp("own") / "anchored.py"
    path.write_text(re.search(r"```python\n(.*?)```", (ROOT / "docs/own-method.md").read_text(), re.DOTALL)[1])
    return path


@pytest.fixture(scope="session")
def grid(tiny, own_method):
    return tiny | {"method": ["ncenet", "frozen", "gcd", "frost", "autonovel", "happy", own_method], "cache.views": 0}


@pytest.fixture(scope="session")
def swept(pairs, grid, tmp_path_factory):
    """Each method's run on one process, by name. Tests only read them."""
    rows = ncenet.sweep(pairs, tmp_path_factory.mktemp("swept"), grid=grid)
    return {row.method: row.runs[0] for row in rows}
