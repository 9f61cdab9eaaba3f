"""Which floating-point precision a device computes in."""

import os
from dataclasses import dataclass

import torch

from ncenet.config.schema import Precision
from ncenet.errors import NcenetError
from ncenet.runtime.devices import pick_device

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    """The device and the precision that this process computes with."""

    device: torch.device
    precision: Precision  # It is never "auto".

    def autocast(self) -> torch.autocast:
        """Autocast's weight cache is off, or a batch's chunks would add up their gradients in half precision."""
        half = None if self.precision == "fp32" else DTYPES[self.precision]
        return torch.autocast(self.device.type, half, enabled=half is not None, cache_enabled=False)


def start_runtime(precision: Precision) -> Runtime:
    device = pick_device()
    return Runtime(device, choose_precision(precision, device))


def choose_precision(asked: Precision, device: torch.device) -> Precision:
    """Resolve `auto` to the launcher's --mixed_precision, or else to the fastest one that `device` has natively."""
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
    """Return whether `device` runs `precision` at a usable speed. A CPU emulates float16 very slowly."""
    if device.type == "cuda":
        return precision != "bf16" or _has_bf16(device)
    return precision != "fp16"


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
