"""What training and scoring both need: the settings, the hardware, the backbone and its tokens."""

import math
from collections.abc import Iterator, Mapping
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

    @torch.no_grad()
    def encode(self, method: Method, images: ImageSet, indices: np.ndarray, label: str) -> np.ndarray:
        """Unit-length features of the centre crops. Each rank computes its share, and all get the whole."""
        order, rows = self.feed.divide(images, indices)
        views = centre_views(indices[order[rows.own]])
        size = min(ENCODE_VIEWS, *distributed.everyone(self.chunk_views))  # Ranks go round the loop together.
        features = torch.empty((len(views), self.backbone.token_shape[-1]), device=self.runtime.device)
        with bar(label, "images", total=len(views)) as progress:
            for start in range(0, max(rows.counts), size):
                termination.check()
                if len(part := views[start : start + size]):
                    tokens = self.feed.tokens(images, part)
                    with self.runtime.autocast():
                        features[start : start + size] = method.tail(tokens)
                    progress.update(len(part))
        features = rows.gather(F.normalize(features, dim=1))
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
