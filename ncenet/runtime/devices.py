"""Choosing the device. A GPU that is present but unusable stops the command, because a CPU could take days."""

import os
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch

from ncenet.errors import NcenetError, brief
from ncenet.runtime import launcher

USE_CPU = "To use the CPU instead, set CUDA_VISIBLE_DEVICES=-1."


def pick_device() -> torch.device:
    """Return the current GPU, which joining a job sets to this rank's, or else the CPU."""
    return torch.device("cuda", torch.cuda.current_device()) if uses_gpu() else torch.device("cpu")


def uses_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")  # SLURM sets the last.
    if hidden or os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true", "yes", "on"):
        return False
    if problem := _why_unusable():
        raise NcenetError(f"This machine has a GPU that torch {torch.__version__} cannot use: {problem} {USE_CPU}")
    return torch.cuda.is_available()


@cache  # torch gives its warning only once.
def _why_unusable() -> str:
    with warnings.catch_warnings(record=True, action="always") as caught:
        available, count = torch.cuda.is_available(), torch.cuda.device_count()
    if not available:
        causes = [
            str(one.message).partition(" (Triggered")[0] for one in caught if "CUDA initialization" in str(one.message)
        ]
        if not (causes or count or _driver_lists_a_gpu()):
            return ""
        if not torch.backends.cuda.is_built():
            return "it was built without CUDA. Install a CUDA build of torch."
        return f"{causes[0] if causes else 'CUDA finds no device.'} Check the NVIDIA driver and CUDA_VISIBLE_DEVICES."
    if launcher.local_processes() > count:
        raise NcenetError(
            f"{launcher.local_processes()} processes were started on a machine with {count} GPU(s), and each needs its "
            f"own. Lower --num_processes. {USE_CPU}"
        )
    try:  # A build that has no kernels for an old card still calls it available.
        torch.ones(1, device=f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % count}").add(1).item()
    except RuntimeError as error:
        return f"{brief(error)} Check that the card is free, and that this build of torch supports it."
    return ""


def _driver_lists_a_gpu() -> bool:
    """Ask nvidia-smi, because a build of torch without CUDA sees no GPU."""
    with suppress(OSError, subprocess.SubprocessError):
        if program := shutil.which("nvidia-smi"):
            return b"GPU 0" in subprocess.run([program, "-L"], capture_output=True, timeout=20, check=False).stdout
    return False


@contextmanager
def without_tf32() -> Iterator[None]:
    """Turn TF32 off for a command. By default, recent GPUs round float32 convolutions to 10 bits of mantissa."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    # torch has an older and a newer switch for this, and refuses to read the older one unless they agree.
    newer = [(owner, "fp32_precision", "ieee") for owner in (cudnn.conv, cudnn.rnn, matmul)]
    older = [(owner, "allow_tf32", False) for owner in (cudnn, matmul)]
    with ExitStack() as restore:
        for owner, name, _ in (*newer, *older):
            with suppress(RuntimeError):
                restore.callback(setattr, owner, name, getattr(owner, name))
        for owner, name, value in (*older, *newer):
            setattr(owner, name, value)
        yield
