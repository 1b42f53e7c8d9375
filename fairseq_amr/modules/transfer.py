"""Indices are worked out on the host, and sent to the device without waiting for it."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def sent_to(device: torch.device, array: NDArray[Any]) -> Tensor:
    tensor = torch.from_numpy(array)
    # A copy from ordinary memory may wait for all the work that is queued.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
