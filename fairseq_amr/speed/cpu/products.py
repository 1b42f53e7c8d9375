"""Linear layers in float32 or int8, on weights that are laid out in panels once."""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from fairseq_amr.speed.cpu.jit import helper, kernel, share
from fairseq_amr.speed.cpu.tiles import BLOCK, LARGEST_CODE, PANEL, ROW_BLOCK_BYTES, ROWS, code_tile, float_tile
from fairseq_amr.speed.cpu.vectors import larger, pointer

# So many rows stay in the cache while the weights stream past them.
CHUNK_ROWS = 32 * ROWS
# Up to this many bytes of weights, a product of few rows is over before a second thread wakes.
WORTH_THREADS = 200_000
_PANELS_AT_ONCE = _CACHE_LINE = 64


def padded(width: int) -> int:
    return width + -width % PANEL


def large_tensor(shape: tuple[int, ...], dtype: Any) -> Tensor:
    """Unlike torch, numpy asks for huge pages. Faulting small ones in would take a quarter of a search."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.empty(size + _CACHE_LINE, np.uint8)
    start = -space.ctypes.data % _CACHE_LINE
    return torch.from_numpy(space[start : start + size].view(dtype).reshape(shape))


class Panels:
    """`layer` is what the kernels take: two addresses, a panel's bytes, and the numbers of inputs and panels."""

    def __init__(self, weight: Tensor, bias: Tensor | None, quantizes: bool) -> None:
        self.outputs, inputs = weight.shape
        weight, bias = weight.detach(), torch.zeros(self.outputs) if bias is None else bias.detach()
        # An input with large weights is scaled up and its weights down, since either would coarsen its neighbours.
        self._balance = weight.norm(dim=0, dtype=torch.float32).clamp(min=1e-12) if quantizes else None
        size = PANEL * _PANELS_AT_ONCE
        parts = [self._laid_out(*part) for part in zip(weight.split(size), bias.split(size), strict=True)]
        self._panels = torch.cat(parts, out=large_tensor((sum(map(len, parts)), parts[0].size(1)), np.uint8))
        balance = 0 if self._balance is None else self._balance.data_ptr()
        self.layer = self._panels.data_ptr(), balance, self._panels.size(1), inputs, len(self._panels)

    def __reduce__(self) -> Any:
        raise TypeError("Panels hold addresses, and cannot be copied.")

    def multiply(self, x: Tensor, relu: bool) -> Tensor:
        x, y = self.checked(x), large_tensor((x.size(0), padded(self.outputs)), np.float32)
        _multiply(self.layer, relu, x.data_ptr(), 4 * x.size(1), y.data_ptr(), 4 * y.size(1), x.size(0))
        return y if y.size(1) == self.outputs else y[:, : self.outputs].contiguous()

    def checked(self, x: Tensor) -> Tensor:
        if x.ndim != 2 or x.size(1) != self.layer[3] or x.dtype != torch.float32 or not x.is_cpu:
            raise RuntimeError(f"This layer takes {self.layer[3]} float32 inputs, not {x.dtype} of {tuple(x.shape)}.")
        return x.contiguous()

    def _laid_out(self, weight: Tensor, bias: Tensor) -> Tensor:
        missing = -len(weight) % PANEL
        biases = nn.functional.pad(bias.float(), (0, missing)).view(-1, PANEL)
        if self._balance is None:
            columns = nn.functional.pad(weight.float(), (0, 0, 0, missing)).unflatten(0, (-1, PANEL)).mT
            return _bytes(1, biases, columns)
        blocks = nn.functional.pad(weight / self._balance, (0, -weight.size(1) % BLOCK, 0, missing))
        blocks = blocks.view(len(biases), PANEL, -1, BLOCK).transpose(1, 2)
        units = blocks.abs().amax(-1).clamp(min=1e-30) / LARGEST_CODE
        codes = (blocks / units[..., None]).round_()
        fours = codes.to(torch.int8).unflatten(-1, (-1, 4)).transpose(2, 3)
        return _bytes(1, biases, _bytes(2, units, codes.sum(-1) * units, fours))


def _bytes(kept: int, *parts: Tensor) -> Tensor:
    return torch.cat([part.contiguous().flatten(kept).view(torch.uint8) for part in parts], -1)


@kernel
def _multiply(threads: int, layer: Any, relu: bool, x: int, x_stride: int, y: int, y_stride: int, rows: int) -> None:
    if threads == 1 or layer[2] * layer[4] * rows < WORTH_THREADS * ROWS:
        multiply(layer, relu, x, x_stride, y, y_stride, rows, np.intp(0), np.intp(1))
        return
    by_rows = rows >= threads * CHUNK_ROWS // 2
    for thread in numba.prange(threads):
        first, end = share(rows, np.intp(thread), threads) if by_rows else (0, rows)
        part, parts = (0, 1) if by_rows else (np.intp(thread), threads)
        multiply(layer, relu, x + first * x_stride, x_stride, y + first * y_stride, y_stride, end - first, part, parts)


@helper
def multiply(
    layer: Any, relu: bool, x: int, x_stride: int, y: int, y_stride: int, rows: int, part: int, parts: int
) -> None:
    """One of `parts` shares of the outputs."""
    start, end = share(layer[4], part, parts)
    for first in range(0, rows, CHUNK_ROWS):
        count = min(CHUNK_ROWS, rows - first)
        factor = prepared(layer, x + first * x_stride, x_stride, count)
        multiply_panels(layer, relu, factor, y + first * y_stride + 4 * PANEL * start, y_stride, start, end)


@helper
def prepared(layer: Any, x: int, stride: int, rows: int) -> Any:
    """Rows as the layer's tiles read them: their address, stride and count, and the array that holds any codes."""
    balance, inputs = layer[1], layer[3]
    codes = np.empty((rows if balance else 0, (inputs + BLOCK - 1) // BLOCK * ROW_BLOCK_BYTES), np.uint8)
    address = np.intp(codes.ctypes.data)
    for row in range(len(codes)):
        _quantize(x + row * stride, balance, inputs, address + row * codes.shape[1])
    return (address, codes.shape[1], rows, codes) if balance else (x, stride, rows, codes)


@helper
def multiply_panels(layer: Any, relu: bool, factor: Any, y: int, y_stride: int, start: int, end: int) -> None:
    panels, balance, panel_bytes, inputs, _ = layer
    x, stride, rows, _ = factor
    floor, blocks = np.float32(0 if relu else -np.inf), (inputs + BLOCK - 1) // BLOCK
    for number in range(start, end):
        panel = panels + number * panel_bytes
        for row in range(0, rows, ROWS):
            target = y + row * y_stride + 4 * PANEL * (number - start)
            if balance:
                code_tile(x + row * stride, stride, target, y_stride, rows - row, panel, blocks, floor)
            else:
                float_tile(x + row * stride, stride, target, y_stride, rows - row, panel, inputs, floor)


@helper
def _quantize(row: int, balance: int, inputs: int, target: int) -> None:
    """Each block of each row has its own range, so neither an outlier nor a batch-mate coarsens the rest."""
    for block, start in enumerate(range(0, inputs, BLOCK)):
        x, scales = pointer(row + 4 * start, np.float32), pointer(balance + 4 * start, np.float32)
        size, at = min(BLOCK, inputs - start), target + block * ROW_BLOCK_BYTES
        highest = deepest = np.float32(-3e38)
        for i in range(size):
            highest, deepest = larger(highest, x[i] * scales[i]), larger(deepest, -x[i] * scales[i])
        unit = larger((highest + deepest) / np.float32(255), np.float32(1e-30) + abs(highest) * np.float32(1e-6))
        codes, ending, scale = pointer(at, np.uint8), pointer(at + BLOCK, np.float32), np.float32(1) / unit
        for i in range(size):
            codes[i] = np.int32((x[i] * scales[i] + deepest) * scale + np.float32(0.5))
        ending[0], ending[1] = unit, -deepest
