import shutil

import pytest

import ncenet
from tests.support import class_folders, loose_images


@pytest.fixture(scope="session")
def week(tmp_path_factory):
    """Two new classes among the six labelled ones. A file's name starts with its class."""
    return loose_images(tmp_path_factory.mktemp("week"), dict.fromkeys(range(6), 8) | {6: 40, 7: 30}, start=100)


@pytest.fixture(scope="session")
def stages(tiny, week, tmp_path_factory):
    """A run after `fit` and after `discover`, with the labelled images deleted in between."""
    folder = tmp_path_factory.mktemp("stages")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NCENET_CACHE", str(folder / "cache"))
        ncenet.fit(class_folders(folder / "labelled", classes=6, count=10), folder / "fitted", overrides=tiny)
        shutil.rmtree(folder / "labelled")
        ncenet.discover(shutil.copytree(folder / "fitted", folder / "grown"), week)
    return folder


@pytest.fixture
def fitted(stages, tmp_path):
    return shutil.copytree(stages / "fitted", tmp_path / "fitted")


@pytest.fixture
def grown(stages, tmp_path):
    return shutil.copytree(stages / "grown", tmp_path / "grown")
