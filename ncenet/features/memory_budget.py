"""How much of the device's memory a step and the cached tokens may use."""

import math

import torch

from ncenet.config import Config
from ncenet.features.token_cache import GB
from ncenet.models.backbone import Backbone

# A chunk's memory when chunk_size is 0. Neither depends on what is free, so a resumed run rounds the same way.
CPU_CHUNK_BYTES = 2 * 10**9
GPU_CHUNK_SHARE = 0.4
RESIDENT_SHARE = 0.75  # Cached tokens may take this share of what a GPU has free beyond a chunk's memory.


class MemoryBudget:
    def __init__(self, config: Config, backbone: Backbone, device: torch.device) -> None:
        self._resident_gb, self._device = config.cache.resident_gb, device
        self._view_bytes = 4 * math.prod(backbone.token_shape) * backbone.tail.footprint()
        chunk_bytes = float(CPU_CHUNK_BYTES)
        if device.type == "cuda":
            chunk_bytes = GPU_CHUNK_SHARE * torch.cuda.get_device_properties(device).total_memory
        # The most views that the tail encodes at once.
        self.chunk_views = 2 * (config.chunk_size or max(1, int(chunk_bytes // (2 * self._view_bytes))))

    def resident_bytes(self) -> float:
        """Return how much of the token cache a session may keep on the device. A CPU relies on the file cache."""
        if self._resident_gb is not None or self._device.type != "cuda":
            return (self._resident_gb or 0) * GB
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(self._device)
        return RESIDENT_SHARE * max(0, free - max(GPU_CHUNK_SHARE * total, self.chunk_views * self._view_bytes))
