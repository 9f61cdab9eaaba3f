"""The device, the process group and the precision, through Accelerate."""

import ctypes
import os
import platform
from dataclasses import dataclass
from datetime import timedelta
from importlib.util import find_spec

import torch
from accelerate import Accelerator, InitProcessGroupKwargs, PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import parse_flag_from_env

from ncenet.config.schema import Precision
from ncenet.errors import NcenetError
from ncenet.runtime import launcher
from ncenet.runtime.devices import uses_gpu

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# For a rank that is alive but stuck. It must outlast the first rank's k-means; the watch finds dead ranks much sooner.
COLLECTIVE_TIMEOUT = timedelta(hours=1)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Runtime:
    accelerator: Accelerator
    precision: Precision  # Never "auto".

    @property
    def device(self) -> torch.device:
        return self.accelerator.device

    @property
    def hardware(self) -> str:
        device = f"{torch.cpu.get_capabilities().get('cpu_name', 'CPU')}, {torch.get_num_threads()} threads"
        if self.device.type == "cuda":
            device = torch.cuda.get_device_name(self.device)
        ranks, zero = self.accelerator.num_processes, self.accelerator.state.deepspeed_plugin
        if zero:
            offload = " with offload" if zero.get_value("zero_optimization.offload_optimizer") else ""
            return f"{ranks} x {device}, ZeRO-{zero.zero_stage}{offload}"
        return f"{ranks} x {device}, DDP" if ranks > 1 else device

    def autocast(self) -> torch.autocast:
        """Uncached: chunks that shared one half-precision copy of a weight would add up its gradient in that type."""
        half = None if self.precision == "fp32" else DTYPES[self.precision]
        return torch.autocast(self.device.type, half, enabled=half is not None, cache_enabled=False)


def start_runtime(precision: Precision) -> Runtime:
    _reuse_freed_memory()
    accelerator = join()
    return Runtime(accelerator, choose_precision(precision, accelerator.device))


def _reuse_freed_memory() -> None:
    """glibc gives a freed tensor's pages back, and faulting them in again is a quarter of a cached step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(M_MMAP_THRESHOLD, 2**27):  # Where that is refused, the second alone would make it worse.
            mallopt(M_TRIM_THRESHOLD, 2**30)


def join() -> Accelerator:
    """Join the launcher's processes, refusing the launches that would quietly train something else.

    Accelerate is told of no mixed precision, because each back end would apply it in a way of its own.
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

        os.environ.pop("ACCELERATE_USE_CPU", None)  # Told of a CPU, Accelerate runs plain DDP instead.
        plugin, cpu = zero_config.plugin(), False
    several = "LOCAL_RANK" in os.environ or launcher.processes() > 1
    state = PartialState(cpu, **(group.to_kwargs() if several else {}))
    if "WORLD_SIZE" in os.environ and state.num_processes != launcher.processes():
        raise NcenetError(f"The launcher's {launcher.processes()} processes did not join into one group.")
    AcceleratorState._reset_state()  # It is global, and may hold the calling program's settings.
    return Accelerator(cpu=cpu, mixed_precision="no", dynamo_backend="no", deepspeed_plugin=plugin)


def choose_precision(asked: Precision, device: torch.device) -> Precision:
    """`auto` is the launcher's --mixed_precision if it has one, or else the fastest that is native to `device`."""
    if asked == "auto":
        fastest: Precision = "bf16" if _has_bf16(device) else "fp16" if device.type == "cuda" else "fp32"
        halves: dict[str | None, Precision] = {"bf16": "bf16", "fp16": "fp16"}
        asked = halves.get(os.environ.get("ACCELERATE_MIXED_PRECISION"), fastest)
    if device.type == "cuda" and not suits(asked, device):
        raise NcenetError(
            f"precision={asked} does not run on this GPU. "
            "A run that has started needs hardware that has its precision. A new one can use precision=auto."
        )
    return asked


def suits(precision: Precision, device: torch.device) -> bool:
    """A CPU emulates what it lacks: bfloat16 slowly, and float16 very slowly."""
    if device.type == "cuda":
        return precision != "bf16" or _has_bf16(device)
    return precision != "fp16"


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
