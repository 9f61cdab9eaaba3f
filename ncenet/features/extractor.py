"""What training and scoring both need: the settings, the hardware, the backbone and its tokens."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from numpy.random import SeedSequence
from torch import Tensor
from torch._dynamo.exc import ShortenTraceback
from torch.nn import functional as F

from ncenet.config import Config
from ncenet.config.schema import RESNET
from ncenet.data.shards import ImageSet
from ncenet.data.views import centre_views
from ncenet.errors import NcenetError, brief
from ncenet.features.token_cache import GB
from ncenet.features.token_loader import TokenLoader
from ncenet.methods import Method, Survey
from ncenet.methods.registry import load_method
from ncenet.models.backbone import Backbone, load_backbone
from ncenet.models.tail import mean_patch
from ncenet.progress import bar
from ncenet.runs import checkpoints
from ncenet.runs.store import RunStore
from ncenet.runtime import collectives, sigterm
from ncenet.runtime.accelerator import Runtime, start_runtime
from ncenet.runtime.devices import without_tf32

ENCODE_VIEWS = 256
GPU_STRIDE = 16  # Passes between asking the other ranks about SIGTERM, which waits for the device.
# What a chunk may take when chunk_size is 0. Neither depends on what is free, so a resumed run rounds the same way.
CPU_CHUNK_BYTES = 2 * 10**9
GPU_CHUNK_SHARE = 0.4
RESIDENT_SHARE = 0.75  # Of what a GPU has free beyond that.


@dataclass(frozen=True)
class Context:
    config: Config  # With its precision resolved.
    runtime: Runtime
    backbone: Backbone
    feed: TokenLoader
    kind: type[Method]

    @cached_property
    def chunk_views(self) -> int:
        """The most views that a step encodes at once."""
        device, budget = self.runtime.device, float(CPU_CHUNK_BYTES)
        if device.type == "cuda":
            budget = GPU_CHUNK_SHARE * torch.cuda.get_device_properties(device).total_memory
        return 2 * (self.config.chunk_size or max(1, int(budget // (2 * self._view_bytes))))

    @property
    def _view_bytes(self) -> int:
        return 4 * math.prod(self.backbone.token_shape) * self.backbone.tail.footprint()

    def resident_bytes(self) -> float:
        """How much of the token cache a session may keep on the device. A CPU has the system's file cache for that."""
        asked, device = self.config.cache.resident_gb, self.runtime.device
        if asked is not None or device.type != "cuda":
            return (asked or 0) * GB
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(device)
        return RESIDENT_SHARE * max(0, free - max(GPU_CHUNK_SHARE * total, self.chunk_views * self._view_bytes))

    def method(self, classes: Sequence[int], previous: Method | None = None) -> Method:
        """The method on the device, for the last session of `classes`. What `previous` does not give it is seeded."""
        with _seeded(self.config, len(classes) - 1):
            method = self.kind(self.config, self.backbone, classes).to(self.runtime.device).eval()
        if previous is not None:
            method.inherit(previous)
        return method

    def load(self, run: RunStore, session: int) -> Method:
        state, about = checkpoints.load_model(run.model(session))
        method = self.method(about.get("classes", [0] * (session + 1)))
        method.load_state(state)
        return method

    def survey(self, method: Method, images: ImageSet) -> Survey:
        labels = None if images.labels is None else torch.from_numpy(images.labels).to(self.runtime.device)
        return Survey(lambda: self.encode(method, images, f"Session {method.session}: encoding"), labels)

    @property
    def frozen_width(self) -> int:
        """How many of the features from `describe` no training changes."""
        return 2 * self.backbone.width

    def encode(self, method: Method, images: ImageSet, label: str) -> Tensor:
        """The encoder's features."""
        return self._features([method.tail], images, label)[:, 0]

    def describe(self, images: ImageSet, label: str, *methods: Method) -> list[np.ndarray]:
        """What each of some models names images by, from one pass over the tokens. Its unit feature comes last.

        For the catalogue, two more unit vectors lie before that: the pretrained feature and the mean patch. For a
        method's own head, the feature at its own length does.
        """
        tails = [method.tail for method in methods]
        if self.kind.has_head():
            parts = self._features(tails, images, label).cpu().unbind(1)
            return [torch.cat([part, F.normalize(part, dim=-1)], dim=1).numpy() for part in parts]
        pretrained = copy.deepcopy(self.backbone.tail).to(self.runtime.device)
        patches = partial(mean_patch, first_patch=self.backbone.first_patch)
        features = self._features([pretrained, patches, *tails], images, label)
        units = F.normalize(features, dim=-1, out=features).cpu().numpy()
        return [units[:, [0, 1, 2 + which]].reshape(len(units), -1) for which in range(len(tails))]

    @torch.no_grad()
    def _features(self, encoders: Sequence[Callable[[Tensor], Tensor]], images: ImageSet, label: str) -> Tensor:
        """[images, encoders, width] for the centre crops. Each rank computes its share, and all get the whole."""
        order, rows = self.feed.divide(images, np.arange(len(images)))
        views = centre_views(order[rows.own])
        size = min(ENCODE_VIEWS, *collectives.everyone(self.chunk_views))  # Ranks go round the loop together.
        stride = size * (GPU_STRIDE if self.runtime.device.type == "cuda" else 1)
        features = torch.empty((len(views), len(encoders), self.backbone.width), device=self.runtime.device)
        with bar(label, "images", total=len(views)) as progress:
            for start in range(0, max(rows.counts), size):
                if not start % stride:
                    sigterm.check()
                if len(part := views[start : start + size]):
                    tokens = self.feed.request(images, part)
                    with self.runtime.autocast():
                        for position, encoder in enumerate(encoders):
                            features[start : start + size, position] = encoder(tokens)
                    progress.update(len(part))
        self.feed.flush()
        features = rows.gather(features)
        if not features.isfinite().all():
            raise NcenetError(f"{label}: the features are not finite. Start a new run with a lower learning rate.")
        return features[np.argsort(order)]


@contextmanager
def _seeded(config: Config, session: int) -> Iterator[None]:
    """torch's own generator, which initialises layers."""
    seed = config.seed_of(session)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(
            int(SeedSequence([seed, session]).generate_state(1)[0]) if session else seed
        )
        yield


@contextmanager
def open_context(config: Config, pretrained: bool = True, started_on: str = "") -> Iterator[Context]:
    """`started_on` is the backbone's checksum in the run that is being opened, if any."""
    kind, runtime = load_method(config), start_runtime(config.precision)
    config = config.model_copy(update={"precision": runtime.precision})
    try:
        with _seeded(config, 0):
            backbone = load_backbone(config.backbone, pretrained, started_on)
        with without_tf32(), closing(TokenLoader(backbone, config, runtime)) as feed:
            yield Context(config, runtime, backbone, feed, kind)
    except ShortenTraceback as error:
        if not config.compile:
            raise
        raise NcenetError(f"The backbone does not compile here: {brief(error)} Use compile=false.") from error
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            chunks = "Repeat the command with a lower chunk_size, such as chunk_size=16: the result is the same. "
            raise NcenetError(
                f"Out of memory. {'' if config.backbone.name == RESNET else chunks}"
                "More GPUs or a lower cache.resident_gb help too, as does a new run with a smaller batch or model."
            ) from error
        raise
