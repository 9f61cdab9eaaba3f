"""Asynchronous copies between host and device. If the device is the CPU, nothing is copied."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to `device` without blocking. A plain `to` would wait for all the device's queued work."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def download(*tensors: Tensor) -> Callable[[], list[np.ndarray]]:
    """Start copying tensors to the host, and return a function that waits for them and returns them as arrays.

    That function does not wait for work that is queued after the copies.
    """
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    module = torch.get_device_module(tensors[0].device)
    copied = module.Event()
    copied.record(module.current_stream(tensors[0].device))

    def wait() -> list[np.ndarray]:
        copied.synchronize()
        return [copy.numpy() for copy in copies]

    return wait
