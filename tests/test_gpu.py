import json

import pytest

from tests import GPUS
from tests.support import command, words


@pytest.fixture(scope="module")
def with_gpu():
    env = {"CUDA_VISIBLE_DEVICES": GPUS}
    if command("python", "-c", "import torch; assert torch.cuda.is_available()", env=env).returncode:
        pytest.skip("needs a GPU")
    return env


@pytest.mark.parametrize(("precision", "views"), [("fp32", 2), ("fp16", 0), ("fp16", 2), ("auto", 2)])
def test_a_whole_run(with_gpu, data, tiny, tmp_path, precision, views):
    settings = words(tiny | {"precision": precision, "cache.views": views})
    process = command("ncenet", "train", "--data", data, "--run", tmp_path / "run", *settings, env=with_gpu)
    assert process.returncode == 0, process.stderr
    assert "threads" not in json.loads((tmp_path / "run/run.json").read_text())["hardware"]
    assert json.loads((tmp_path / "run/results.json").read_text())["sessions"][2]["kmeans"]["all"] > 60
