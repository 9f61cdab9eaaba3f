"""The steps of one session: which batch and which learning rate each one has."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ncenet.data.shards import ImageSet
from ncenet.data.views import Views, epoch_order, training_views
from ncenet.features.extractor import Extractor
from ncenet.methods import Method, Step, Survey
from ncenet.models.batch_norm import span_ranks
from ncenet.runs.checkpoints import Checkpoint, Weights
from ncenet.runtime.accelerator import join
from ncenet.runtime.allocator import reuse_freed_memory
from ncenet.runtime.transfers import upload
from ncenet.training.ddp import Backend
from ncenet.training.objective import Batch, Chunk, Objective

HELD_BYTES = 10**9  # Host memory for the tokens of chunks that wait for the backward pass and that no cache has.


class Trainer:
    """A step depends only on its number, so resuming needs no position in the data and no random state."""

    def __init__(self, extractor: Extractor, method: Method, images: ImageSet, start: Checkpoint | None = None) -> None:
        config, runtime, start = method.config, extractor.runtime, start or Checkpoint()
        self.method, self.stage, self.extractor, self._images = method, method.stage, extractor, images
        self._seed = config.seed_of(method.session)
        # A session smaller than a batch is one batch. Otherwise each epoch leaves out a different remainder.
        self.batch_size = min(config.batch_size, len(images))
        self.steps_per_epoch = len(images) // self.batch_size
        self.steps = self.stage.epochs * self.steps_per_epoch
        self._epoch, self._order = -1, np.empty(0, dtype=np.int64)

        with torch.no_grad():
            method.begin(survey(extractor, method, images))
        if "weights" in start.tensors:
            method.load_state(start.tensors["weights"])
        span_ranks(method.train())
        reuse_freed_memory()
        accelerator, backend = join(), Backend
        if accelerator.state.deepspeed_plugin:
            from ncenet.training.zero import Zero as backend
        self.backend = backend(accelerator, runtime, Objective(method, runtime), config.optimizer, start)

    def close(self) -> None:
        self.backend.close()

    def state(self) -> Weights:
        """Return a copy of the method's state. All ranks call this together."""
        weights = self.backend.weights()
        others = {name: value for name, value in self.method.state().items() if name not in weights}
        return weights | {name: value.to("cpu", copy=True) for name, value in others.items()}

    @contextmanager
    def evaluating(self) -> Iterator[Method]:
        """Give the method in eval mode, for use between steps. All ranks enter this together."""
        with self.backend.whole(), torch.no_grad():
            yield self.method.eval()
        self.method.train()

    def begin_epoch(self) -> None:
        with self.evaluating() as method:
            method.begin_epoch(survey(self.extractor, method, self._images))

    def learning_rate(self, step: int) -> float:
        stage = self.stage
        if stage.schedule == "cosine":
            return stage.lr * (1 + math.cos(math.pi * step / self.steps)) / 2
        return stage.lr * 0.1 ** (step // (stage.step_epochs * self.steps_per_epoch) if stage.step_epochs else 0)

    def step(self, step: int) -> dict[str, Tensor]:
        """Update the weights, and return this rank's losses without waiting for the device."""
        extractor, images, session = self.extractor, self._images, self.method.session
        epoch, batch = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, epoch_order(len(images), self._seed, session, epoch)
        indices = self._order[batch * self.batch_size :][: self.batch_size]
        order, rows = extractor.loader.divide(images, indices)
        indices = indices[order[rows.own]]
        views = training_views(images.digests, indices, self.method.config.cache.views, self._seed, session, epoch)
        labels = None if images.labels is None else upload(images.labels[indices], extractor.runtime.device)
        random = np.random.default_rng([self._seed, session, step, 1])
        chunks = self._chunks(views[: self.method.views * len(indices)])
        about = Step(labels, rows, epoch, random, extractor.runtime.autocast)
        return self.backend.step(Batch(chunks, about), self.learning_rate(step))

    def _chunks(self, views: Views) -> list[Chunk]:
        extractor, shape = self.extractor, self.extractor.backbone.token_shape
        if extractor.backbone.from_scratch:  # Batch normalisation must see the whole batch at once, and no padding.
            return [partial(extractor.loader.tokens, self._images, views)]
        if not len(views):  # The other ranks still expect a gradient from this one, and not every block takes no rows.
            return [partial(torch.zeros, (1, *shape), device=extractor.runtime.device)]
        size = extractor.budget.chunk_views
        chunks: list[Chunk] = [
            partial(extractor.loader.tokens, self._images, views[start : start + size])
            for start in range(0, len(views), size)
        ]
        held = (
            0 if self.method.config.cache.views else min(len(chunks) - 1, HELD_BYTES // (4 * size * math.prod(shape)))
        )
        return [_held(chunk()) for chunk in chunks[:held]] + chunks[held:]


def survey(extractor: Extractor, method: Method, images: ImageSet) -> Survey:
    """Return what a method's hooks get: the session's labels, and its features on demand."""
    labels = None if images.labels is None else torch.from_numpy(images.labels).to(extractor.runtime.device)
    return Survey(partial(extractor.encode, method.tail, images, f"Session {method.session}: encoding"), labels)


def _held(tokens: Tensor) -> Chunk:
    """Keep tokens on the host. Each call returns a new tensor, so that the tail's cached copy of it is not kept too."""
    host, device = tokens.cpu(), tokens.device
    return lambda: host.to(device).detach()
