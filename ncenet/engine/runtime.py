"""The device, the process group and the precision, through Accelerate."""

import os
from dataclasses import dataclass

import torch
from accelerate import Accelerator, PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import parse_flag_from_env

from ncenet.config.schema import Precision
from ncenet.errors import NcenetError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    accelerator: Accelerator
    precision: Precision  # Never "auto".

    @property
    def device(self) -> torch.device:
        return self.accelerator.device

    @property
    def hardware(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return f"{torch.cpu.get_capabilities().get('cpu_name', 'CPU')}, {torch.get_num_threads()} threads"


def start_runtime(precision: Precision) -> Runtime:
    """Join the launcher's processes, refusing the launches that would quietly train something else."""
    if parse_flag_from_env("ACCELERATE_USE_DEEPSPEED") or parse_flag_from_env("ACCELERATE_USE_FSDP"):
        raise NcenetError("DeepSpeed and FSDP launches are not supported. Launch with plain data parallelism.")
    if os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "1") != "1":
        raise NcenetError("Gradient accumulation would change the neighbours and negatives. Set batch_size instead.")
    cpu = parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.cuda.is_available()
    state = PartialState(cpu=cpu)
    if state.num_processes != int(os.environ.get("WORLD_SIZE", state.num_processes)):
        raise NcenetError(f"The launcher's {os.environ['WORLD_SIZE']} processes did not join into one group.")
    precision = choose_precision(precision, state.device)
    AcceleratorState._reset_state()  # It is global, and would hold an earlier run's precision.
    return Runtime(Accelerator(cpu=cpu, mixed_precision="no" if precision == "fp32" else precision), precision)


def choose_precision(asked: Precision, device: torch.device) -> Precision:
    """`auto` is the launcher's --mixed_precision if it has one, or else the fastest that is native to `device`."""
    if asked == "auto":
        fastest: Precision = "bf16" if _has_bf16(device) else "fp16" if device.type == "cuda" else "fp32"
        halves: dict[str | None, Precision] = {"bf16": "bf16", "fp16": "fp16"}
        asked = halves.get(os.environ.get("ACCELERATE_MIXED_PRECISION"), fastest)
    if not runs_on(asked, device):
        raise NcenetError(
            f"precision={asked} does not run on this {'GPU' if device.type == 'cuda' else 'CPU'}. "
            "A run that has started needs hardware that has its precision. A new one can use precision=auto."
        )
    return asked


def runs_on(precision: Precision, device: torch.device) -> bool:
    """A CPU without bfloat16 emulates it, slowly."""
    if device.type == "cuda":
        return precision != "bf16" or _has_bf16(device)
    return precision != "fp16"


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
