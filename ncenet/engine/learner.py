"""A method with its optimiser: one step at a time."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ncenet.data.shards import ImageSet
from ncenet.data.views import epoch_order, training_views
from ncenet.distributed import Rows
from ncenet.engine.context import Context
from ncenet.errors import NcenetError
from ncenet.methods import Method

FIRST_LOSS_SCALE = 1024.0


class Learner:
    """What a step does depends on its number alone, so resuming needs no position in the data and no random state."""

    def __init__(self, context: Context, method: Method, images: ImageSet, session: int) -> None:
        config, accelerator = context.config, context.runtime.accelerator
        self.method, self.stage = method, config.incremental if session else config.base
        self._context, self._images, self._session = context, images, session
        # A session smaller than a batch is one batch. Otherwise each epoch leaves out a different remainder.
        self.rows = Rows(min(config.batch_size, len(images)))
        if self.rows.total < self.rows.ranks:
            raise NcenetError(f"Session {session} has {self.rows.total} images a step, for {self.rows.ranks} ranks.")
        self.steps_per_epoch = len(images) // self.rows.total
        self.steps = self.stage.epochs * self.steps_per_epoch
        self._epoch, self._order = -1, np.empty(0, dtype=np.int64)

        method.begin(session)
        weights = method.weights()
        optimizer = torch.optim.SGD(weights.values(), self.stage.lr, **config.optimizer.model_dump(), fused=True)
        accelerator.free_memory()  # It would keep every earlier session's model.
        self._model, self._optimizer = accelerator.prepare(method, optimizer)
        if scaler := accelerator.scaler:  # A session starts alike, whether or not this process ran the one before.
            scaler.load_state_dict(scaler.state_dict() | {"scale": FIRST_LOSS_SCALE, "_growth_tracker": 0})
        self._momentum = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        for name, weight in weights.items():
            optimizer.state[weight]["momentum_buffer"] = self._momentum[name]

    def learning_rate(self, step: int) -> float:
        return self.stage.lr * (1 + math.cos(math.pi * step / self.steps)) / 2

    def step(self, step: int) -> dict[str, Tensor]:
        """Update the weights, and return this rank's losses without waiting for the device."""
        config, runtime, images = self._context.config, self._context.runtime, self._images
        epoch, batch = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, epoch_order(len(images), config.seed, self._session, epoch)
        indices = self._order[batch * self.rows.total :][self.rows.own]
        views = training_views(images.digests, indices, config.cache.views, config.seed, self._session, epoch)
        labels = None if images.labels is None else torch.from_numpy(images.labels[indices]).to(runtime.device)

        losses = self._model(self._context.feed.tokens(images, views), labels, self.rows)
        runtime.accelerator.backward(losses["total"])
        self._optimizer.param_groups[0]["lr"] = self.learning_rate(step)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return {name: loss.detach() for name, loss in losses.items()}

    def state(self) -> tuple[dict[str, Mapping[str, Tensor]], dict[str, float]]:
        """The tensors by group, and the state of float16's loss scaling."""
        scaler = self._context.runtime.accelerator.scaler
        return {"weights": self.method.weights(), "momentum": self._momentum}, scaler.state_dict() if scaler else {}

    def restore(self, groups: Mapping[str, Mapping[str, Tensor]], scaling: dict[str, float]) -> None:
        self.method.load_weights(groups["weights"])
        for name, buffer in self._momentum.items():
            buffer.copy_(groups["momentum"][name])
        if scaler := self._context.runtime.accelerator.scaler:
            scaler.load_state_dict(scaling)
