"""GPUs that cannot be used, played by what torch and the driver say of them."""

import warnings

import pytest
import torch

from ncenet import NcenetError
from ncenet.recipes import load_config
from ncenet.runtime import devices
from ncenet.runtime.accelerator import join
from ncenet.workflows.open_run import open_encoders


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def play(available=False, count=0, warning="", listed=""):
        def is_available():
            if warning:
                warnings.warn(warning, stacklevel=1)
            return available

        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: not listed)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    devices._why_unusable.cache_clear()
    yield play
    devices._why_unusable.cache_clear()


@pytest.mark.parametrize(
    ("signs", "cause"),
    [
        ({"warning": "CUDA initialization: The NVIDIA driver on your system is too old"}, "driver .* is too old"),
        ({"count": 1}, "CUDA finds no device"),
        ({"listed": "GPU 0: NVIDIA GeForce RTX 2080 Ti"}, "built without CUDA"),
    ],
)
def test_a_gpu_that_torch_cannot_use_stops_the_command(machine, monkeypatch, signs, cause):
    machine(**signs)
    with pytest.raises(NcenetError, match=cause):
        join()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert not devices.uses_gpu()


def test_a_gpu_that_runs_no_kernel_stops_the_command(machine, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    machine(available=True, count=1)
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(NcenetError, match="no kernel image"):
        join()


def test_no_gpu_is_no_error(machine):
    machine()
    assert not devices.uses_gpu()


def test_more_processes_than_gpus(machine, monkeypatch):
    machine(available=True, count=2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(NcenetError, match="3 processes were started on a machine with 2 GPU"):
        join()


def test_tf32_is_off_during_a_command_and_the_callers_choice_comes_back(tiny, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.backends.cuda.matmul.allow_tf32 = True
    with open_encoders(load_config("default", tiny)):
        assert (torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32) == (False, False)
    assert (torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32) == (True, True)
