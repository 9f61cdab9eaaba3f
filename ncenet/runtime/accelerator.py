"""Joining the launcher's process group through Accelerate."""

import os
from datetime import timedelta
from importlib.util import find_spec

import torch
from accelerate import Accelerator, InitProcessGroupKwargs, PartialState
from accelerate.utils import parse_flag_from_env

from ncenet.errors import NcenetError
from ncenet.runtime import launcher
from ncenet.runtime.devices import uses_gpu
from ncenet.runtime.torch_internals import reset_accelerate

# This catches a rank that is alive but stuck, and must outlast the first rank's k-means. The heartbeat finds a dead
# rank much sooner.
COLLECTIVE_TIMEOUT = timedelta(hours=1)


def join() -> Accelerator:
    """Return an Accelerator in the launcher's process group. Refuse a launch that would change the result.

    Accelerate's mixed precision stays off, because DDP and DeepSpeed would each apply it differently.
    """
    if parse_flag_from_env("ACCELERATE_USE_FSDP") or parse_flag_from_env("ACCELERATE_USE_MEGATRON_LM"):
        raise NcenetError("FSDP and Megatron launches are not supported. Use DDP or DeepSpeed ZeRO.")
    if os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "1") not in ("1", "auto"):
        raise NcenetError(
            "The launcher's gradient accumulation would change the neighbours and negatives. "
            "Remove it: set batch_size to the whole batch, and chunk_size to what fits in memory."
        )
    cpu = not uses_gpu()
    plugin, group = None, InitProcessGroupKwargs("gloo" if cpu else None, timeout=COLLECTIVE_TIMEOUT)
    if parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        if not find_spec("deepspeed") or "LOCAL_RANK" not in os.environ or (cpu and torch.cuda.is_available()):
            raise NcenetError(
                "DeepSpeed needs ncenet's [deepspeed] extra and `accelerate launch`, and uses every GPU that it sees."
            )
        from ncenet.runtime import zero_config

        os.environ.pop("ACCELERATE_USE_CPU", None)  # With this flag, Accelerate would run plain DDP instead.
        plugin, cpu = zero_config.plugin(), False
    several = "LOCAL_RANK" in os.environ or launcher.processes() > 1
    state = PartialState(cpu, **(group.to_kwargs() if several else {}))
    if "WORLD_SIZE" in os.environ and state.num_processes != launcher.processes():
        raise NcenetError(f"The launcher's {launcher.processes()} processes did not join into one group.")
    reset_accelerate()  # Its global state may hold the calling program's settings.
    return Accelerator(cpu=cpu, mixed_precision="no", dynamo_backend="no", deepspeed_plugin=plugin)


def describe_hardware(accelerator: Accelerator) -> str:
    """Return a line such as "2 x NVIDIA H100, DDP", for the run's metadata."""
    device = f"{torch.cpu.get_capabilities().get('cpu_name', 'CPU')}, {torch.get_num_threads()} threads"
    if accelerator.device.type == "cuda":
        device = torch.cuda.get_device_name(accelerator.device)
    ranks, zero = accelerator.num_processes, accelerator.state.deepspeed_plugin
    if zero:
        offload = " with offload" if zero.get_value("zero_optimization.offload_optimizer") else ""
        return f"{ranks} x {device}, ZeRO-{zero.zero_stage}{offload}"
    return f"{ranks} x {device}, DDP" if ranks > 1 else device
