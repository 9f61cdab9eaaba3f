"""The scripts in train/ and launch/, through the real launcher."""

import json
import os

import psutil
import pytest

from tests.runtime.jobs import free_port
from tests.support import BIN, ROOT, assert_same_weights, command, saved_weights, words


def test_base_then_incremental(reference, data, tiny, tmp_path):
    arguments = "--data", data, "--run", tmp_path / "run", *words(tiny)
    base = command("accelerate", "launch", "--config_file", "launch/one_gpu.yaml", "train/base.py", *arguments)
    assert base.returncode == 0, base.stderr
    assert {name[0] for name in saved_weights(tmp_path / "run")} == {"0"}
    rest = command("accelerate", "launch", "train/incremental.py", *arguments)
    assert rest.returncode == 0, rest.stderr
    assert "Session 0" not in rest.stderr
    assert_same_weights(tmp_path / "run", reference, 1e-5)


@pytest.mark.slow
def test_the_launchers_single_thread_is_undone_unless_chosen(tmp_path, monkeypatch):
    script = tmp_path / "threads.py"
    script.write_text(
        "import os, ncenet.runtime.launcher as l; l.restore_threads(); print(os.environ['OMP_NUM_THREADS'])"
    )
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = min(psutil.cpu_count(logical=False), len(psutil.Process().cpu_affinity()))
    assert command("accelerate", "launch", script).stdout.split() == [str(cores)]
    assert command("accelerate", "launch", script, env={"OMP_NUM_THREADS": "1"}).stdout.split() == ["1"]


@pytest.mark.slow
def test_the_2080_ti_script_runs_the_paper_recipe_in_float16(data, tiny, tmp_path):
    env = {"DATA": data, "RUN": tmp_path / "run", "PATH": f"{BIN}:{os.environ['PATH']}"}
    settings = {key: value for key, value in tiny.items() if key.startswith("backbone") or key.endswith("epochs")}
    process = command(ROOT / "launch/rtx_2080_ti.sh", *words(settings), env=env, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    config = json.loads((tmp_path / "run/run.json").read_text())["config"]
    assert (config["precision"], config["batch_size"], config["head"]["width"]) == ("fp16", 128, 65536)


@pytest.mark.slow
def test_other_commands_on_two_ranks(tiny, tmp_path):
    two = "accelerate", "launch", "--config_file", "launch/two_cpus.yaml", "-m", "ncenet"
    demo = command(*two, "demo", "--out", tmp_path, *words(tiny | {"batch_size": 64}))
    assert demo.returncode == 0, demo.stderr
    scored = command(*two, "evaluate", tmp_path / "run")
    assert scored.returncode == 0, scored.stderr
    assert "k-means accuracy" in scored.stdout
    assert scored.stdout in demo.stdout


@pytest.mark.slow
def test_the_python_api_under_torchrun(reference, data, tiny, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import ncenet, torch.distributed
try:
    ncenet.evaluate("run")
except ncenet.NcenetError:
    results = ncenet.train({str(data)!r}, "run", overrides={json.dumps(tiny, default=str)})
assert ncenet.evaluate("run") == results
torch.distributed.destroy_process_group()
""")
    process = command("torchrun", "--nproc-per-node", 2, "--master-port", free_port(), script, cwd=tmp_path)
    assert (process.returncode, "Traceback" in process.stderr) == (0, False), process.stderr
    assert_same_weights(tmp_path / "run", reference, 1e-5)
