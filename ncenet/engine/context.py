"""What training and scoring both need: the settings, the hardware, the backbone and its tokens."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ncenet.config import Config
from ncenet.data.shards import ImageSet
from ncenet.data.views import centre_views
from ncenet.distributed import Rows
from ncenet.engine.feed import TokenFeed
from ncenet.engine.runtime import Runtime, start_runtime
from ncenet.errors import NcenetError
from ncenet.methods import METHODS, Method
from ncenet.models.backbone import Backbone, create_vit, split_vit
from ncenet.progress import bar

ENCODE_BATCH = 256


@dataclass(frozen=True)
class Context:
    config: Config  # With its precision resolved.
    runtime: Runtime
    backbone: Backbone
    feed: TokenFeed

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
        rows = Rows(len(indices))
        views = centre_views(indices[rows.own])
        features = torch.empty((len(views), self.backbone.token_shape[-1]), device=self.runtime.device)
        with bar(label, "images", total=len(views)) as progress:
            for start in range(0, len(views), ENCODE_BATCH):
                part = slice(start, start + ENCODE_BATCH)
                tokens = self.feed.tokens(images, views[part])
                with self.runtime.accelerator.autocast():
                    features[part] = method.tail(tokens)
                progress.update(len(tokens))
        features = rows.gather(F.normalize(features, dim=1))
        if not features.isfinite().all():
            raise NcenetError(f"{label}: the features are not finite. Start a new run with a lower learning rate.")
        return features.cpu().numpy()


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
            raise NcenetError("Out of memory. Use a lower batch_size, a smaller model or more GPUs.") from error
        raise
