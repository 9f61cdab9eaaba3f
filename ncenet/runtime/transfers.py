"""Copies between host and device that keep neither waiting. On a CPU they copy nothing."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A plain `to` would wait for all the work that the device has queued."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def download(*tensors: Tensor) -> Callable[[], list[np.ndarray]]:
    """Start to copy. The result waits for these tensors alone, and not for work that is queued after them."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    module = torch.get_device_module(tensors[0].device)
    copied = module.Event()
    copied.record(module.current_stream(tensors[0].device))

    def wait() -> list[np.ndarray]:
        copied.synchronize()
        return [copy.numpy() for copy in copies]

    return wait
