"""Shipping a method takes one file and one line."""

import json
import re
import shutil

import pytest

import ncenet
from ncenet import NcenetError
from tests.support import ROOT, assert_same_weights, command, words

PULLED = re.search(
    r"## Settings of its own.*?```python\n(.*?)```", (ROOT / "docs/own-method.md").read_text(), re.DOTALL
)


def test_a_method_owns_its_config_in_a_file_and_once_shipped(data, usual, tmp_path):
    (file := tmp_path / "pulled.py").write_text(PULLED[1])
    settings = usual | {"base.epochs": 1, "incremental.epochs": 1, "pull.weight": 5}
    with pytest.raises(NcenetError, match=r"pull\.weight=-1 is not possible"):
        ncenet.train(data, tmp_path / "own", overrides=settings | {"method": file, "pull.weight": -1})
    ncenet.train(data, tmp_path / "own", overrides=settings | {"method": file})

    methods = shutil.copytree(ROOT / "ncenet", tmp_path / "ncenet") / "methods"
    (methods / "pulled.py").write_text(PULLED[1].replace("ncenet.methods import", "ncenet.methods.gcd import"))
    with (methods / "__init__.py").open("a") as registry:
        registry.write("from ncenet.methods.pulled import Pulled as Pulled\n")
    arguments = "train", "--data", data, "--run", "shipped", "method=pulled", *words(settings)
    process = command("python", "-m", "ncenet", *arguments, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    config = json.loads((tmp_path / "shipped/run.json").read_text())["config"]
    assert (config["method"], config["pull"], config["incremental"]["lr"]) == ("pulled", {"weight": 5}, 0.001)
    assert_same_weights(tmp_path / "shipped", tmp_path / "own")
