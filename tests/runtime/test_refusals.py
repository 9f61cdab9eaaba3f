"""Launches that would quietly train something else."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ncenet import NcenetError
from ncenet.runtime.accelerator import join
from tests.runtime.jobs import free_port, launch
from tests.support import command, words


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("ACCELERATE_GRADIENT_ACCUMULATION_STEPS=4", "accumulation"),
        ("ACCELERATE_USE_FSDP=true", "FSDP"),
        ("ACCELERATE_USE_DEEPSPEED=true", "accelerate launch"),
        ("WORLD_SIZE=2", "did not join"),
    ],
)
def test_launcher_variables(monkeypatch, variable, message):
    join()
    monkeypatch.setenv(*variable.split("="))
    with pytest.raises(NcenetError, match=message):
        join()


def test_deepspeed_config_files(tmp_path):
    """In a process of its own, because importing DeepSpeed changes torch."""
    zero = {"zero_optimization": {"stage": 2}}
    cases = {
        "gradient_accumulation_steps": zero | {"gradient_accumulation_steps": 4},
        "gradient_clipping": zero | {"gradient_clipping": 1.0},
        "bf16.enabled": zero | {"bf16": {"enabled": True}},
        "Remove optimizer": zero | {"optimizer": {"type": "Adam"}},
        "offload_param": {"zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}}},
        "must be 1, 2 or 3": {"zero_optimization": {"stage": 0}},
        # DeepSpeed would infer an accumulation of 8 from these.
        "accumulation 1, clipping 0": zero | {"train_batch_size": 64, "train_micro_batch_size_per_gpu": 4},
    }
    paths = [tmp_path / f"{number}.json" for number in range(len(cases))]
    for path, case in zip(paths, cases.values(), strict=True):
        path.write_text(json.dumps(case))
    script = """
import os, sys
from ncenet import NcenetError
from ncenet.runtime.zero_config import plugin
for os.environ["ACCELERATE_DEEPSPEED_CONFIG_FILE"] in sys.argv[1:]:
    try:
        config = plugin().deepspeed_config
        assert "train_batch_size" not in config
        print("accumulation {gradient_accumulation_steps}, clipping {gradient_clipping}".format(**config))
    except NcenetError as error:
        print(error)
"""
    process = command("python", "-c", script, *paths)
    assert process.returncode == 0, process.stderr
    for expected, line in zip(cases, process.stdout.splitlines()[-len(cases) :], strict=True):
        assert expected in line


def test_several_processes_asked_for_and_one_started(data, tiny, tmp_path):
    assert "cannot join into one group" in launch("cpu --num_processes 2", data, tmp_path / "run", tiny, status=1)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_accumulation_on_the_command_line(data, tiny, tmp_path):
    config = "zero2 --num_processes 2 --gradient_accumulation_steps 2"
    assert "would change the neighbours" in launch(config, data, tmp_path / "run", tiny, status=1)


@pytest.mark.slow
def test_a_rank_that_never_comes(data, tiny, tmp_path):
    env = {"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "NCENET_TIMEOUT": 1}
    process = command("ncenet", "train", "--data", data, "--run", tmp_path / "run", *words(tiny), env=env)
    assert (process.returncode, "did not join into one group" in process.stderr) == (1, True)


def test_ranks_on_different_kinds_of_device_stop_at_once(data, tiny, tmp_path):
    script = """
import os
from ncenet.cli import main
from ncenet.runtime import devices
devices.uses_gpu = lambda: os.environ["RANK"] == "1"
main("train")
"""
    group = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}

    def start(rank):
        arguments = "--data", data, "--run", tmp_path / "run", *words(tiny)
        return command("python", "-c", script, *arguments, env=group | {"RANK": rank, "LOCAL_RANK": rank})

    with ThreadPoolExecutor(2) as threads:
        for process in threads.map(start, range(2)):
            assert (process.returncode, "Give every machine a working GPU" in process.stderr) == (1, True)
