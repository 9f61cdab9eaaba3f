"""What training and scoring both need: the settings, the hardware, the backbone and its tokens."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ncenet import distributed
from ncenet.config import Config
from ncenet.data.shards import ImageSet
from ncenet.data.views import centre_views
from ncenet.engine import termination
from ncenet.engine.feed import TokenFeed
from ncenet.engine.runtime import Runtime, start_runtime
from ncenet.errors import NcenetError
from ncenet.methods import METHODS, Method
from ncenet.models.backbone import Backbone, create_vit, split_vit
from ncenet.models.tail import mean_patch
from ncenet.progress import bar

ENCODE_VIEWS = 256
# What a chunk may take when chunk_size is 0. Neither depends on what is free, so a resumed run rounds the same way.
CPU_CHUNK_BYTES = 2 * 10**9
GPU_CHUNK_SHARE = 0.4


@dataclass(frozen=True)
class Context:
    config: Config  # With its precision resolved.
    runtime: Runtime
    backbone: Backbone
    feed: TokenFeed

    @cached_property
    def chunk_views(self) -> int:
        """The most views that a step encodes at once."""
        device, budget = self.runtime.device, float(CPU_CHUNK_BYTES)
        if device.type == "cuda":
            budget = GPU_CHUNK_SHARE * torch.cuda.get_device_properties(device).total_memory
        view = 4 * math.prod(self.backbone.token_shape) * self.backbone.tail.footprint()
        return 2 * (self.config.chunk_size or max(1, int(budget // (2 * view))))

    def method(self, weights: Mapping[str, Tensor] | None = None) -> Method:
        """The configured method on the device, with seeded initial weights unless given others."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.config.seed)
            method = METHODS[self.config.method](self.config, self.backbone)
        if weights is not None:
            method.load_weights(weights)
        return method.to(self.runtime.device)

    @property
    def frozen_width(self) -> int:
        """How many of the features from `describe` no training changes."""
        return 2 * self.backbone.token_shape[-1]

    def encode(self, method: Method, images: ImageSet, label: str) -> np.ndarray:
        """The encoder's unit-length features."""
        return self._features([method.tail], images, label)[:, 0]

    def describe(self, images: ImageSet, label: str, *weights: Mapping[str, Tensor]) -> list[np.ndarray]:
        """The catalogue's features under each of some trained weights, from one pass over the tokens.

        Three unit vectors lie side by side: the pretrained class token, the mean patch, and the trained class token.
        """
        pretrained = copy.deepcopy(self.backbone.tail).to(self.runtime.device)
        tails = [self.method(trained).tail for trained in weights]
        parts = self._features([pretrained, mean_patch, *tails], images, label)
        return [parts[:, [0, 1, 2 + which]].reshape(len(parts), -1) for which in range(len(tails))]

    @torch.no_grad()
    def _features(self, encoders: Sequence[Callable[[Tensor], Tensor]], images: ImageSet, label: str) -> np.ndarray:
        """[images, encoders, width] for the centre crops. Each rank computes its share, and all get the whole."""
        order, rows = self.feed.divide(images, np.arange(len(images)))
        views = centre_views(order[rows.own])
        size = min(ENCODE_VIEWS, *distributed.everyone(self.chunk_views))  # Ranks go round the loop together.
        features = torch.empty((len(views), len(encoders), self.backbone.token_shape[-1]), device=self.runtime.device)
        with bar(label, "images", total=len(views)) as progress:
            for start in range(0, max(rows.counts), size):
                termination.check()
                if len(part := views[start : start + size]):
                    tokens = self.feed.tokens(images, part)
                    with self.runtime.autocast():
                        for position, encoder in enumerate(encoders):
                            features[start : start + size, position] = encoder(tokens)
                    progress.update(len(part))
        features = rows.gather(F.normalize(features, dim=-1, out=features))
        if not features.isfinite().all():
            raise NcenetError(f"{label}: the features are not finite. Start a new run with a lower learning rate.")
        return features.cpu().numpy()[np.argsort(order)]


@contextmanager
def open_context(config: Config, pretrained: bool = True) -> Iterator[Context]:
    runtime = start_runtime(config.precision)
    config = config.model_copy(update={"precision": runtime.precision})
    try:
        backbone = split_vit(create_vit(config.backbone, pretrained), config.backbone)
        with closing(TokenFeed(backbone, config, runtime)) as feed:
            yield Context(config, runtime, backbone, feed)
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise NcenetError(
                "Out of memory. Repeat the command with a lower chunk_size, such as chunk_size=16: the result is the "
                "same. If that is not enough, use more GPUs, or start a new run with a smaller batch or model."
            ) from error
        raise
