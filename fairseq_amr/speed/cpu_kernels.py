"""Loops that torch has no single operation for, compiled by Numba on first use and cached on disk.

They serve decoding on a CPU, where each replaces several passes over memory. Arrays of `uint16` hold bf16.
"""

import os
import threading
import types
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from torch import Tensor

from fairseq_amr.speed.cpu_vectors import PRODUCT_LANES, add_scaled, dot, dots

_BLOCK_ROWS = 5
# Up to here a call to oneDNN costs more than the product.
_FEW_ROWS = 10
_LOADED_IN = os.getpid()
DTYPES = (torch.float32, torch.bfloat16)

# `lanes` is as long as a head is wide, and by default a parallel loop refuses a tuple of more than 100.
numba.config.PARFOR_MAX_TUPLE_SIZE = 1000  # type: ignore[attr-defined]


def _kernel(function: Any) -> Callable[..., None]:
    """Compiled twice: for torch's threads, and for the calling thread alone, which is safe anywhere."""
    # Numba's cache goes by a function's name, and not by its options.
    twin = types.FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__name__}_serial"
    parallel, serial = (
        numba.njit(parallel=each is function, nogil=True, fastmath=True, error_model="numpy")(each)
        for each in (function, twin)
    )
    with suppress(RuntimeError):  # with nowhere to write, each run compiles
        parallel.enable_caching()
        serial.enable_caching()

    def run(*args: Any) -> None:
        threads = torch.get_num_threads()
        # Numba's pool survives neither a fork nor, with some of its back ends, two callers at once.
        if threads > 1 and threading.current_thread() is threading.main_thread() and os.getpid() == _LOADED_IN:
            _share_torchs_threads(threads)
            parallel(*args)
        else:
            serial(*args)

    return run


@lru_cache(maxsize=1)
def _share_torchs_threads(threads: int) -> None:
    """A second pool of spinning threads would fight torch's."""
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(threads)  # starting the pool resets the count that they share


def attend_rows(query: Tensor, table: Tensor, index: Tensor, lengths: Tensor, bias: Tensor) -> Tensor:
    contexts = query.new_empty(len(query), table.size(1) // 2)
    lanes = (0,) * (contexts.size(1) // bias.size(1))
    _attend_rows(_array(query), _array(table), index.numpy(), lengths.numpy(), _array(bias), lanes, _array(contexts))
    return contexts


def has_few_rows(x: Tensor) -> bool:
    rows, width = x.shape
    return rows <= _FEW_ROWS and x.dtype == torch.float32 and not width % PRODUCT_LANES


def multiply_few_rows(x: Tensor, weight: Any, bias: Any, relu: bool) -> Tensor:
    """A linear layer, in float32 or on codes. Its weights are arrays."""
    y = np.empty((x.size(0), len(weight)), np.float32)
    _multiply_few_rows(x.contiguous().numpy(), weight, bias, relu, y)
    return torch.from_numpy(y)


def quantize_rows(x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Each row as bytes around 128, and the size of its unit. The rows past `len(x)` are left unset."""
    codes, units = x.new_empty(rows, x.size(1), dtype=torch.uint8), x.new_empty(len(x), dtype=torch.float32)
    _quantize_rows(_array(x.contiguous()), codes.numpy(), units.numpy())
    return codes, units


def rescale_rows(y: Tensor, units: Tensor, bias: Tensor, relu: bool) -> None:
    _rescale_rows(_array(y), units.numpy(), bias.numpy(), relu)


def _array(x: Tensor) -> Any:
    assert x.is_contiguous()
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()


def _load(value: Any) -> Any:
    """As float32."""


def _narrowed(value: Any, like: Any) -> Any:
    """A float32, as an element of `like`."""


@overload(_load)
def _typed_load(value: Any) -> Any:
    def from_bf16(value: Any) -> Any:
        return np.uint32(np.uint32(value) << np.uint32(16)).view(np.float32)

    def unchanged(value: Any) -> Any:
        return value

    return from_bf16 if value == numba.uint16 else unchanged


@overload(_narrowed)
def _typed_narrowed(value: Any, like: Any) -> Any:
    def to_bf16(value: Any, like: Any) -> Any:
        return np.uint16(np.uint32(np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16))

    def unchanged(value: Any, like: Any) -> Any:
        return value

    return to_bf16 if like.dtype == numba.uint16 else unchanged


@numba.njit(inline="always", fastmath=True)
def _exp(x: Any) -> Any:
    """For x <= 0, within 1e-6. Unlike the library's, it vectorizes: a power of two times a short series."""
    x = max(x, np.float32(-80))
    power = np.int32(x * np.float32(1.442695041) - np.float32(0.5))
    r = x - np.float32(power) * np.float32(0.693147181)
    series = np.float32(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * r + np.float32(coefficient)
    return series * np.int32((power + np.int32(127)) << np.int32(23)).view(np.float32)


@_kernel
def _attend_rows(queries: Any, table: Any, index: Any, lengths: Any, bias: Any, lanes: Any, contexts: Any) -> None:
    for block in numba.prange(-(-len(contexts) // _BLOCK_ROWS)):
        _attend_block(queries, table, index, lengths, bias, lanes, contexts, block * _BLOCK_ROWS)


@numba.njit(fastmath=True, error_model="numpy")
def _attend_block(
    queries: Any, table: Any, index: Any, lengths: Any, bias: Any, lanes: Any, contexts: Any, first: int
) -> None:
    width, size = contexts.shape[1], len(lanes)
    heads, scale = width // size, np.float32(size**-0.5)
    scores, context = np.empty(heads * index.shape[1], np.float32), np.empty(width, np.float32)
    totals, biases = np.empty(heads, np.float32), bias.reshape(-1)
    for row in range(first, min(first + _BLOCK_ROWS, len(contexts))):
        seen = lengths[row]
        totals[:] = -1e30  # first each head's highest score, then the sum of its weights
        for position in range(seen):
            for head in range(heads):
                key = 2 * width * index[row, position] + head * size
                score = scale * dot(queries, row * queries.shape[1] + head * size, table, key, lanes)
                score += biases[position * heads + head]
                scores[position * heads + head] = score
                totals[head] = max(totals[head], score)
        for position in range(seen):
            for head in range(heads):
                scores[position * heads + head] -= totals[head]
        for i in range(seen * heads):
            scores[i] = _exp(scores[i])
        context[:], totals[:] = 0, 0
        for position in range(seen):
            for head in range(heads):
                totals[head] += scores[position * heads + head]
        for position in range(seen):
            for head in range(heads):
                value = (2 * index[row, position] + 1) * width + head * size
                add_scaled(context, head * size, table, value, scores[position * heads + head] / totals[head], lanes)
        for i in range(width):
            contexts[row, i] = _narrowed(context[i], contexts)


@_kernel
def _multiply_few_rows(x: Any, weight: Any, bias: Any, relu: bool, y: Any) -> None:
    """Five rows by two outputs fill the registers. A block that overhangs repeats the last row."""
    last, half = len(x) - 1, (len(weight) + 1) // 2
    for pair in numba.prange(half):
        outputs = np.intp(pair), np.intp(pair) + len(weight) - half
        for row in range(0, len(x), 5):
            rows = row, min(row + 1, last), min(row + 2, last), min(row + 3, last), min(row + 4, last)
            sums = dots(x, rows, weight, outputs, x.shape[1])
            for i in range(10):
                value = sums[i] + bias[outputs[i % 2]]
                y[rows[i // 2], outputs[i % 2]] = np.float32(0) if relu and value < 0 else value


@_kernel
def _quantize_rows(x: Any, codes: Any, units: Any) -> None:
    for row in numba.prange(len(x)):
        values, written = x[row], codes[row]
        # Magnitudes are ordered as their bits are, and a maximum of integers vectorizes.
        peak = np.uint32(1 << 28)
        for i in range(len(values)):
            peak = max(peak, np.uint32(np.float32(_load(values[i])).view(np.uint32) & 0x7FFFFFFF))
        units[row] = np.uint32(peak).view(np.float32) / np.float32(127)
        scale = np.float32(1) / units[row]
        # bf16 values often tie, and rounding every tie up would bias the sums.
        for i in range(len(values)):
            written[i] = np.uint8(np.int32(np.rint(_load(values[i]) * scale)) + 128)


@_kernel
def _rescale_rows(y: Any, units: Any, bias: Any, relu: bool) -> None:
    floor = np.float32(0 if relu else -3e38)
    for row in numba.prange(len(units)):
        values, unit = y[row], units[row]
        for i in range(len(values)):
            values[i] = _narrowed(max(_load(values[i]) * unit + bias[i], floor), y)
