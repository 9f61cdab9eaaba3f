"""Loading the tokens of any view of any image: from the cache if it has them, and from the trunk if not."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ncenet.config import Config
from ncenet.data.images import decoders, mapper
from ncenet.data.shards import ImageSet
from ncenet.data.views import Views, fixed_views, identities
from ncenet.errors import NcenetError
from ncenet.features.memory_cache import DeviceTokenCache, PixelCache
from ncenet.features.token_cache import GB, Key, TokenStore, cache_root
from ncenet.models.backbone import Backbone
from ncenet.models.trunk import pass_size
from ncenet.progress import bar
from ncenet.runtime import collectives, sigterm
from ncenet.runtime.collectives import Rows
from ncenet.runtime.precision import DTYPES, Runtime
from ncenet.runtime.transfers import download, upload

FILL_ROUND_SECONDS = 10
PIXEL_BYTES = GB // 2  # Host memory for a session's decoded images, with the cache off.


class TokenLoader:
    def __init__(self, backbone: Backbone, config: Config, runtime: Runtime, use_cache: bool = True) -> None:
        self._backbone, self._device, self._views = backbone, runtime.device, config.cache.views
        self.pass_size = pass_size(backbone.token_shape, runtime.device)
        self._nodes = collectives.ranks_by_node()
        self._decoders, self._process = decoders(), os.getpid()
        backbone.trunk.specialise(runtime.device, DTYPES[runtime.precision], config.compile)
        about = {
            "backbone": config.backbone.name,
            "trunk": backbone.trunk_checksum,
            "trained_blocks": config.backbone.trained_blocks,
            "precision": runtime.precision,
            "device": runtime.device.type,
            "preprocessing": backbone.augmenter.about,
        } | ({"compiled": True} if config.compile else {})
        budget = config.cache.budget_gb * GB
        self.store = (
            TokenStore(cache_root(), about, backbone.token_shape, budget) if self._views and use_cache else None
        )
        self._resident: DeviceTokenCache | None = None
        self._pixels = PixelCache(0)
        self._in_flight: tuple[list[Key], Callable[[], list[np.ndarray]]] | None = None

    def close(self) -> None:
        self._decoders.shutdown()
        if self.store:
            self.store.close()

    def stop_caching(self) -> None:
        """Stop adding to the cache, for views that are used once. What it already has is still read."""
        if self.store:
            self.store.growing = False

    def divide(self, images: ImageSet, indices: np.ndarray) -> tuple[np.ndarray, Rows]:
        """Return an order for `indices`, and each rank's part of it.

        With the cache on, an image always goes to the same node, so that nodes need not share their caches.
        """
        if self.store is None:
            return np.arange(len(indices)), Rows.even(len(indices))
        return Rows.by_node(identities(images.digests, indices), self._nodes)

    @contextmanager
    def keeping_in_memory(self, images: ImageSet, budget: float) -> Iterator[None]:
        """Keep up to `budget` bytes of the images' training views on the device once they have been read.

        With the cache off, decoded images stay on the host instead.
        """
        shape = self._backbone.token_shape
        capacity = int(min(len(images) * self._views, budget / (2 * math.prod(shape))))
        self._resident = DeviceTokenCache(capacity, shape, self._device) if capacity else None
        self._pixels = PixelCache(0 if self.store else PIXEL_BYTES)
        try:
            yield
        finally:
            self._resident, self._pixels = None, PixelCache(0)
            torch.cuda.empty_cache()  # Otherwise a later small tensor would hold on to the whole block.

    def tokens(self, images: ImageSet, views: Views) -> Tensor:
        """Return [views, tokens, width] on the device. With cache.views above 0 they are float16, cached or not."""
        if self._resident:
            tokens = self._resident.fetch(cache_keys(images, views), lambda absent: self.request(images, views[absent]))
        else:
            tokens = self.request(images, views)
        if self.store and self.store.growing:  # The backward pass may ask for the same tokens next.
            self.flush()
        return tokens

    def request(self, images: ImageSet, views: Views) -> Tensor:
        """Return tokens during one pass over an image set. The pass must end with `flush`.

        New tokens are checked and cached one request late, so the host decodes and writes while the trunk runs.
        """
        if self.store is None:
            return self._compute(images, views, torch.float16 if self._views else torch.float32)
        shape = len(views), *self._backbone.token_shape
        tokens = torch.empty(shape, dtype=torch.float16, pin_memory=self._device.type == "cuda")
        missing = self.store.read(cache_keys(images, views), tokens.numpy())
        if len(missing) == len(views):
            return self._add(self.store, images, views)
        tokens = tokens.to(self._device, non_blocking=True)
        if len(missing):
            tokens.index_copy_(0, upload(missing, self._device), self._add(self.store, images, views[missing]))
        return tokens

    def flush(self) -> None:
        """Check and cache the tokens that are still on their way from the device."""
        if self._in_flight and self.store:
            (keys, wait), self._in_flight = self._in_flight, None
            total, rows = wait()
            if not np.isfinite(total):
                raise NcenetError(
                    "The backbone's tokens are not finite in float16. Use cache.views=0 and precision=fp32."
                )
            self.store.write(keys, rows)

    def fill(self, images: ImageSet, label: str) -> None:
        """Cache this rank's share of the training views ahead of time, so that each progress bar has an even pace."""
        if (store := self.store) is None:
            return
        order, rows = self.divide(images, np.arange(len(images)))
        share = order[rows.own]
        views = fixed_views(images.digests, share.repeat(self._views), np.tile(np.arange(self._views), len(share)))
        views = views[store.lacks(cache_keys(images, views))]
        size = max(64, self.pass_size)
        # An unseeded order changes no result, and lets runs that fill one cache at once share the work.
        starts = list(np.random.default_rng().permutation(range(0, len(views), size)))
        with bar(label, "views", total=len(views)) as progress:
            # Ranks meet after each round. One with a warm cache could not wait hours for the rest in one collective.
            while collectives.maximum(len(starts) * store.growing)[0]:
                deadline = time.monotonic() + FILL_ROUND_SECONDS
                while starts and store.growing and time.monotonic() < deadline:
                    start = starts.pop()
                    batch = views[start : start + size]
                    if len(missing := batch[store.lacks(cache_keys(images, batch))]):
                        self._add(store, images, missing)
                    progress.update(len(batch))
                self.flush()

    def _add(self, store: TokenStore, images: ImageSet, views: Views) -> Tensor:
        tokens = self._compute(images, views, torch.float16)
        kept = slice(len(views) * store.growing)
        wait = download(torch.stack(tokens.aminmax()).float().sum(), tokens[kept])
        self.flush()
        self._in_flight = cache_keys(images, views[kept]), wait
        return tokens

    def _decode(self, images: ImageSet, indices: np.ndarray) -> Iterator[np.ndarray]:
        if os.getpid() != self._process:  # A forked process has the pool, but not its threads.
            self._decoders, self._process = decoders(), os.getpid()
        each, augmenter = mapper(self._decoders, images.size(indices), len(indices)), self._backbone.augmenter
        return each(lambda index: augmenter.framed(images.pixels(index, augmenter.decoding)), indices)

    def _compute(self, images: ImageSet, views: Views, dtype: torch.dtype) -> Tensor:
        augmenter = self._backbone.augmenter
        distinct, which = np.unique(views.indices, return_inverse=True)
        digests = list(map(bytes, images.digests[distinct]))
        pixels = self._pixels.fetch(digests, lambda absent: self._decode(images, distinct[absent]))
        tokens = torch.empty((len(views), *self._backbone.token_shape), dtype=dtype, device=self._device)
        for start in range(0, len(views), self.pass_size):
            sigterm.check_alone()
            part = slice(start, start + self.pass_size)
            batch = augmenter([pixels[index] for index in which[part]], views[part], self._device)
            count = len(batch)
            if self.store and count < self.pass_size:
                # Kernels round differently at different batch sizes, and a view must not depend on what else missed.
                batch = F.pad(batch, (0, 0, 0, 0, 0, 0, 0, self.pass_size - count))
            tokens[part] = self._backbone.trunk(batch)[:count]
        return tokens


def cache_keys(images: ImageSet, views: Views) -> list[Key]:
    return list(zip(map(bytes, images.digests[views.indices]), views.numbers.tolist(), strict=True))
