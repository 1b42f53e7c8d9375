"""The C library's allocator, set for tensors."""

import ctypes
import platform

from torch import nn

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
# Beyond this, the gaps between kept blocks cost gigabytes.
_MOST_WEIGHTS = 300_000_000


def keep_freed_memory(model: nn.Module) -> None:
    """glibc hands large blocks back to the kernel, so every step would fault its tensors in afresh."""
    if platform.libc_ver()[0] == "glibc" and sum(weight.numel() for weight in model.parameters()) <= _MOST_WEIGHTS:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
