import re

import pytest

import ncenet
from tests.support import ROOT, class_folders, protocol_file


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
