"""How kernels are compiled, and when they may use several threads."""

import os
import threading
import types
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numba
import torch

# Without the assumption that no value is infinite, which a forbidden word's score is.
_ARITHMETIC = {"reassoc", "contract", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {"fastmath": _ARITHMETIC, "error_model": "numpy", "no_cfunc_wrapper": True}
_LOADED_IN = os.getpid()
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))

# `lanes` is as long as a head is wide, and by default a parallel loop refuses a tuple of more than 100.
numba.config.PARFOR_MAX_TUPLE_SIZE = 1000  # type: ignore[attr-defined]

# For a function that only kernels call.
_WITHOUT_WRAPPER: dict[str, Any] = {"no_cpython_wrapper": True}
helper: Callable[[Any], Any] = numba.njit(**_OPTIONS, **_WITHOUT_WRAPPER)


def kernel(function: Any) -> Callable[..., Any]:
    """Compiled for torch's threads, and for the calling thread alone. Its first argument is how many it has."""

    def compiled(parallel: bool) -> Any:
        twin = types.FunctionType(function.__code__, function.__globals__)
        # Numba's cache goes by a function's name and its own file, and not by its options or by what it calls.
        twin.__qualname__ = f"{function.__name__}_{'parallel' if parallel else 'serial'}_{_SOURCES:x}"
        result = numba.njit(parallel=parallel, nogil=True, **_OPTIONS)(twin)
        with suppress(RuntimeError):  # with nowhere to write, each run compiles
            result.enable_caching()
        return result

    together, alone = compiled(True), compiled(False)

    def run(*args: Any) -> Any:
        threads = torch.get_num_threads()
        # Numba's pool survives neither a fork nor, with some of its back ends, two callers at once.
        if threads > 1 and threading.current_thread() is threading.main_thread() and os.getpid() == _LOADED_IN:
            return together(_share_torchs_threads(threads), *args)
        return alone(1, *args)

    return run


@lru_cache(maxsize=1)
def _share_torchs_threads(threads: int) -> int:
    """A second pool of spinning threads would fight torch's."""
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(threads)  # starting the pool resets the count that they share
    return numba.get_num_threads()


@helper
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """Where one of several even parts starts and ends."""
    return count * part // parts, count * (part + 1) // parts
