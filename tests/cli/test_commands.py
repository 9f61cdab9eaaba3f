import json
import re
import shutil
import subprocess
import sysconfig
import time
import urllib.request

import pytest

import ncenet
from tests.support import BIN, ROOT, command, words


def test_a_wheel_runs_the_demo_outside_the_checkout(tiny, tmp_path):
    project = shutil.copytree(ROOT / "ncenet", tmp_path / "project" / "ncenet").parent
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    built = command("python", "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, project)
    assert built.returncode == 0, built.stderr
    # A new environment that borrows this one's libraries, but not its editable ncenet.
    command("python", "-m", "venv", "--without-pip", tmp_path / "env")
    site = next((tmp_path / "env").glob("lib/*/site-packages"))
    python = tmp_path / "env/bin/python"
    installed = command("python", "-m", "pip", "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl"))
    assert installed.returncode == 0, installed.stderr
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert str(site) in command(python, "-c", "import ncenet; print(ncenet.__file__)", cwd=tmp_path).stdout

    demo = command(tmp_path / "env/bin/ncenet", "demo", *words(tiny | {"batch_size": 64}), cwd=tmp_path)
    assert demo.returncode == 0, demo.stderr
    assert "nanobind" not in demo.stderr  # Objects that outlive the interpreter make triton complain.
    last = json.loads((tmp_path / "runs/demo/run/results.json").read_text())["sessions"][-1]
    assert (last["session"], last["classes"]) == (2, 10)
    assert re.search(rf"2 +10 +{last['kmeans']['all']:.2f}", demo.stdout)


@pytest.mark.parametrize(
    ("setting", "message"), [("base.epoch=1", "Did you mean base.epochs?"), ("fast", "Write key=value")]
)
def test_a_bad_setting_is_refused_before_data_or_torch_is_touched(tmp_path, setting, message):
    failed = command(
        "python", "-X", "importtime", "-m", "ncenet", "train", "--data", "none", "--run", tmp_path, setting
    )
    assert failed.returncode == 1
    assert message in failed.stderr
    assert not re.search(r"\| +torch$", failed.stderr, re.MULTILINE)


def test_the_version():
    assert command("ncenet", "--version").stdout == f"ncenet {ncenet.__version__}\n"


def test_tensorboard_serves_the_projector_of_sessions_that_did_not_train(data, tiny, tmp_path):
    ncenet.train(data, tmp_path / "run", overrides=tiny | {"incremental.epochs": 0})
    arguments = [BIN / "tensorboard", "--logdir", tmp_path / "run", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://127[\d.:]+", line)))

            def fetch(route):
                query = "run=tensorboard/session-2&name=session-2"
                with urllib.request.urlopen(f"{address}/data/plugin/projector/{route}?{query}") as response:
                    return response.read()

            for _ in range(100):
                if len(json.loads(fetch("runs"))) == 3:
                    break
                time.sleep(0.1)
            assert len(json.loads(fetch("runs"))) == 3
            assert len(fetch("tensor")) == 40 * 64 * 4
            assert fetch("metadata").decode().splitlines()[0] == "class\tcluster\tgroup"
            assert fetch("sprite_image").startswith(b"\xff\xd8")
        finally:
            server.terminate()
