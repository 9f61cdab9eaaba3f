"""The optimiser step on one process or under DDP. zero.py adapts it to DeepSpeed.

Its state is saved and restored as whole tensors by name, so that a checkpoint resumes on any back end.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from accelerate import Accelerator
from torch import Tensor

from ncenet.config.schema import OptimizerConfig
from ncenet.runs.checkpoints import Checkpoint
from ncenet.runtime.precision import Runtime
from ncenet.training.loss_scale import LossScale
from ncenet.training.objective import Batch, Objective

MOMENTUM = "momentum_buffer"


class Backend:
    def __init__(
        self,
        accelerator: Accelerator,
        runtime: Runtime,
        objective: Objective,
        settings: OptimizerConfig,
        start: Checkpoint,
    ) -> None:
        self._accelerator, self._weights, self._settings = accelerator, objective.weights, settings
        momentum = start.tensors.get("momentum") or {name: torch.zeros(w.shape) for name, w in self._weights.items()}
        self._sgd = torch.optim.SGD(self._weights.values(), 0, **settings.model_dump(), fused=True)
        self._model, self._optimizer = self._accelerator.prepare(objective, self._sgd)
        # An empty step creates the momentum buffers. It also triggers DDP's one-off rebuilding of its gradient buckets,
        # which changes the order of sums and would make a resumed run's first step round differently.
        self._scale: LossScale | None = None
        self.step(None, 0)
        self._set_momentum(momentum)
        if runtime.precision == "fp16":
            self._scale = LossScale(self._sgd, runtime.device, start.scaling)

    def close(self) -> None:
        self._accelerator.free_memory()  # Accelerate would keep every session's model.

    def step(self, batch: Batch | None, learning_rate: float) -> dict[str, Tensor]:
        """Update the weights, and return this rank's losses without waiting for the device."""
        self._sgd.param_groups[0]["lr"] = learning_rate
        losses = self._model(batch=batch)
        self._accelerator.backward(self._scale.apply(losses["total"]) if self._scale else losses["total"])
        self._optimizer.step()  # DeepSpeed has done this and the next in `backward`.
        self._optimizer.zero_grad()
        if self._scale:
            self._scale.update()
        return {name: loss.detach() for name, loss in losses.items()}

    @contextmanager
    def whole(self) -> Iterator[None]:
        """Gather the weights, so that the method can be called directly. All ranks call this and the next two."""
        yield

    def weights(self) -> dict[str, Tensor]:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self._weights.items()}

    def momentum(self) -> dict[str, Tensor]:
        return {name: self._sgd.state[weight][MOMENTUM] for name, weight in self._with_momentum()}

    def scaling(self) -> dict[str, float]:
        return self._scale.state() if self._scale else {}

    def _set_momentum(self, momentum: Mapping[str, Tensor]) -> None:
        for name, buffer in self.momentum().items():
            buffer.copy_(momentum[name])

    def _with_momentum(self) -> list[tuple[str, Tensor]]:
        return list(self._weights.items()) if self._settings.momentum else []
