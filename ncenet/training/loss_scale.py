"""Dynamic loss scaling for float16, the same on every back end.

torch's GradScaler must call the optimiser itself, which DeepSpeed does not allow, and under ZeRO it would see only one
rank's part of the gradient. `LossScale` hooks into a fused optimiser instead, and never waits for the device.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ncenet.runtime import collectives
from ncenet.runtime.torch_internals import unscale_next_step

INITIAL_SCALE = 1024.0
GROWTH_STEPS = 2000


class LossScale:
    """Skips a step whose gradient overflows and halves the scale. GROWTH_STEPS good steps in a row double it."""

    def __init__(self, fused: torch.optim.Optimizer, device: torch.device, state: Mapping[str, float]) -> None:
        self._scale = torch.tensor(float(state.get("scale", INITIAL_SCALE)), device=device)
        self._good_steps = torch.tensor(int(state.get("_growth_tracker", 0)), device=device)
        self._overflowed = torch.ones((), dtype=torch.bool, device=device)
        fused.register_step_pre_hook(self._check_gradients)

    def apply(self, loss: Tensor) -> Tensor:
        self._overflowed.fill_(True)  # If DeepSpeed sees the overflow first, it does not call the optimiser at all.
        return loss * self._scale

    def update(self) -> None:
        good_steps = torch.where(self._overflowed, 0, self._good_steps + 1)
        self._scale = self._scale * torch.where(self._overflowed, 0.5, torch.where(good_steps == GROWTH_STEPS, 2, 1))
        self._good_steps = good_steps % GROWTH_STEPS

    def state(self) -> dict[str, float]:
        return {"scale": self._scale.item(), "_growth_tracker": self._good_steps.item()}

    def _check_gradients(self, fused: Any, *_: object) -> None:
        gradients = [w.grad for group in fused.param_groups for w in group["params"] if w.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        self._overflowed = ~collectives.average(norm.to(self._scale.device)).isfinite()
        # A fused optimiser divides the gradients by `grad_scale`, and skips the step if `found_inf` is 1. Both go to
        # the gradients' device, which is the CPU under ZeRO offload.
        unscale_next_step(fused, self._scale.to(norm.device), self._overflowed.float().to(norm.device))
