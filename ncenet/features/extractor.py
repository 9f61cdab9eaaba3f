"""Computing the features of a whole image set, divided between ranks."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncenet.config import Config
from ncenet.data.shards import ImageSet
from ncenet.data.views import centre_views
from ncenet.errors import NcenetError
from ncenet.features.memory_budget import MemoryBudget
from ncenet.features.parts import FROZEN, MEAN_PATCH, PRETRAINED, TRAINED, UNNORMALISED, Features
from ncenet.features.token_loader import TokenLoader
from ncenet.models.backbone import Backbone
from ncenet.models.tail import mean_patch
from ncenet.progress import bar
from ncenet.runtime import collectives, sigterm
from ncenet.runtime.precision import Runtime

ENCODE_VIEWS = 256
GPU_STRIDE = 16  # A GPU asks the other ranks about SIGTERM after this many batches, because asking waits for it.


class Extractor:
    """Runs the trunk and some tails over the centre crops of images. All ranks call its methods together."""

    def __init__(self, config: Config, backbone: Backbone, runtime: Runtime, use_cache: bool = True) -> None:
        self.backbone, self.runtime = backbone, runtime
        self.loader = TokenLoader(backbone, config, runtime, use_cache)
        self.budget = MemoryBudget(config, backbone, runtime.device)

    def close(self) -> None:
        self.loader.close()

    def encode(self, tail: nn.Module, images: ImageSet, label: str) -> Tensor:
        """Return a tail's output as [images, width] on the device. `label` names the progress bar."""
        return self._run([tail], images, label)[:, 0]

    def extract(
        self, tails: Sequence[nn.Module], images: ImageSet, label: str, parts: tuple[str, ...]
    ) -> list[Features]:
        """Return each tail's features with the named `parts`, from one pass over the tokens."""
        frozen = [name for name in parts if name in FROZEN]
        outputs = self._run([*(self._frozen_encoders[name] for name in frozen), *tails], images, label)
        unnormalised = outputs.cpu().numpy().copy() if UNNORMALISED in parts else None
        units, results = F.normalize(outputs, dim=-1, out=outputs).cpu().numpy(), []
        for tail in range(len(frozen), len(frozen) + len(tails)):
            arrays = {name: units[:, position] for position, name in enumerate(frozen)} | {TRAINED: units[:, tail]}
            if unnormalised is not None:
                arrays[UNNORMALISED] = unnormalised[:, tail]
            results.append(Features(np.hstack([arrays[name] for name in parts]), parts))
        return results

    @cached_property
    def _frozen_encoders(self) -> dict[str, Callable[..., Tensor]]:
        tail, device = self.backbone.tail, self.runtime.device
        return {
            PRETRAINED: tail if device.type == "cpu" else copy.deepcopy(tail).to(device),
            MEAN_PATCH: partial(mean_patch, first_patch=self.backbone.first_patch),
        }

    @torch.no_grad()
    def _run(self, encoders: Sequence[Callable[..., Tensor]], images: ImageSet, label: str) -> Tensor:
        """Return [images, encoders, width]. Each rank computes its share, and all get the whole."""
        order, rows = self.loader.divide(images, np.arange(len(images)))
        views, device = centre_views(order[rows.own]), self.runtime.device
        size = min(ENCODE_VIEWS, *collectives.all_gather(self.budget.chunk_views))  # Ranks must loop in step.
        stride = size * (GPU_STRIDE if device.type == "cuda" else 1)
        features = torch.empty((len(views), len(encoders), self.backbone.width), dtype=torch.float32, device=device)
        with bar(label, "images", total=len(views)) as progress:
            for start in range(0, max(rows.counts), size):
                if not start % stride:
                    sigterm.check()
                if len(part := views[start : start + size]):
                    tokens = self.loader.request(images, part)
                    with self.runtime.autocast():
                        for position, encoder in enumerate(encoders):
                            features[start : start + size, position] = encoder(tokens)
                    progress.update(len(part))
        self.loader.flush()
        features = rows.gather(features)
        if not features.isfinite().all():
            raise NcenetError(f"{label}: the features are not finite. Start a new run with a lower learning rate.")
        return features[np.argsort(order)]
