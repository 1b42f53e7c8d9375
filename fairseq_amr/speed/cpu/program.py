"""Runs a list of instructions, recorded from one step of a decoder stack, without returning to Python.

Each thread has a workspace of `width` floats a row. An instruction's `x`, `other` and `y` are columns of it.
"""

import math
from typing import Any

import numba
import numpy as np

from fairseq_amr.speed.cpu.attention import attend
from fairseq_amr.speed.cpu.jit import helper, kernel, share
from fairseq_amr.speed.cpu.products import CHUNK_ROWS, WORTH_THREADS, multiply
from fairseq_amr.speed.cpu.tiles import ROWS
from fairseq_amr.speed.cpu.vectors import data_of, exp, larger, load, pointer, store

LINEAR, RECTIFIED_LINEAR, ATTEND, LAYER_NORM, RMS_NORM, ADD, MULTIPLY, RELU, GELU, TANH_GELU, SWISH, TANH = range(12)
# `settings` are a layer of `Panels`, a norm's weight and bias, or the number of an attention.
INSTRUCTION = np.dtype(
    [*((name, np.intp) for name in ("kind", "x", "other", "y", "width")), ("settings", np.intp, 5), ("epsilon", float)]
)
# With this many rows each, threads take whole rows and never wait for each other.
_ROWS_FOR_A_THREAD = 4 * ROWS
_HALF, _ONE = np.float32(0.5), np.float32(1)


@kernel
def run(threads: int, program: Any, width: int, keys: Any, lanes: Any, x: Any, y: Any) -> None:
    """A row of `keys` describes an attention, as `_attend` unpacks it. `lanes` have the type of the keys."""
    rows = len(x)
    by_rows = threads == 1 or rows >= threads * _ROWS_FOR_A_THREAD
    tiles = (rows + ROWS - 1) // ROWS
    if by_rows:
        chunks = threads * ((rows - 1) // (threads * CHUNK_ROWS) + 1)
        for chunk in numba.prange(chunks):
            first, end = share(tiles, np.intp(chunk), chunks)
            _run_alone(program, width, keys, lanes, x, y, first * ROWS, min(end * ROWS, rows))
        return
    space = _loaded(x, width)
    for number in range(len(program)):
        step = program[number]
        if step.kind <= RECTIFIED_LINEAR and step.settings[2] * step.settings[4] * tiles > WORTH_THREADS:
            for thread in numba.prange(threads):
                _multiply(program[number], space, np.intp(thread), threads)
        else:
            _execute(step, space, keys, lanes, np.intp(0))
    _unload(space, program[-1].y, y)


@helper
def _run_alone(program: Any, width: int, keys: Any, lanes: Any, x: Any, y: Any, first: int, end: int) -> None:
    space = _loaded(x[first:end], width)
    for step in program:
        _execute(step, space, keys, lanes, first)
    _unload(space, program[-1].y, y[first:end])


@helper
def _loaded(x: Any, width: int) -> Any:
    unaligned = np.empty(len(x) * width + 16, np.float32)
    start = -np.intp(unaligned.ctypes.data) % 64 // 4  # a vector that straddles two cache lines costs double
    space = unaligned[start : start + len(x) * width].reshape(len(x), width)
    for row in range(len(x)):
        _copy(_at(x, row, 0), _at(space, row, 0), x.shape[1])
    return space


@helper
def _unload(space: Any, column: int, y: Any) -> None:
    for row in range(len(y)):
        _copy(_at(space, row, column), _at(y, row, 0), y.shape[1])


@helper
def _at(array: Any, row: int, column: int) -> int:
    return np.intp(array.ctypes.data) + 4 * (row * array.shape[1] + column)


@helper
def _copy(source: int, target: int, count: int) -> None:
    x, y = pointer(source, np.float32), pointer(target, np.float32)
    for i in range(count):
        y[i] = x[i]


@helper
def _execute(step: Any, space: Any, keys: Any, lanes: Any, first: int) -> None:
    if step.kind == ATTEND:
        _attend(step, space, keys[step.settings[0]], lanes, first)
    elif step.kind <= RECTIFIED_LINEAR:
        _multiply(step, space, np.intp(0), np.intp(1))
    else:
        for row in range(len(space)):
            _transform(step, _at(space, row, step.x), _at(space, row, step.other), _at(space, row, step.y))


@helper
def _multiply(step: Any, space: Any, part: int, parts: int) -> None:
    own, stride = step.settings, 4 * space.shape[1]
    layer, x, y = (own[0], own[1], own[2], own[3], own[4]), _at(space, 0, step.x), _at(space, 0, step.y)
    multiply(layer, step.kind == RECTIFIED_LINEAR, x, stride, y, stride, len(space), part, parts)


@helper
def _attend(step: Any, space: Any, keys: Any, lanes: Any, first: int) -> None:
    """`newest` is the table's row for the first hypothesis's new key, or -1 where the table is a memory."""
    address, newest, index, positions, lengths, bias = keys[0], keys[1], keys[2], keys[3], keys[4], keys[5]
    rows, width = len(space), step.width
    table = numba.carray(pointer(address, lanes[0]), (1, 2 * width))
    for row in range(rows if newest >= 0 else 0):
        for at in range(0, 2 * width, len(lanes)):
            projected = load(data_of(space), row * space.shape[1] + step.x + width + at, lanes)
            store(data_of(table), (newest + first + row) * 2 * width + at, projected)
    attend(
        numba.carray(pointer(_at(space, 0, step.x), np.float32), space.shape),
        table,
        numba.carray(pointer(index + 8 * first * positions, np.int64), (rows, positions)),
        numba.carray(pointer(lengths + 8 * first, np.int64), rows),
        numba.carray(pointer(bias, np.float32), (positions, width // len(lanes))),
        lanes,
        numba.carray(pointer(_at(space, 0, step.y), np.float32), space.shape),
    )


@helper
def _transform(step: Any, source: int, second: int, target: int) -> None:
    x, other, y = pointer(source, np.float32), pointer(second, np.float32), pointer(target, np.float32)
    kind, width = step.kind, step.width
    if kind <= RMS_NORM:
        _normalize(step, x, y)
    elif kind == ADD:
        for i in range(width):
            y[i] = x[i] + other[i]
    elif kind == MULTIPLY:
        for i in range(width):
            y[i] = x[i] * other[i]
    elif kind == RELU:
        for i in range(width):
            y[i] = larger(x[i], np.float32(0))
    elif kind == GELU:
        for i in range(width):
            y[i] = x[i] * _normal_share(x[i])
    elif kind == TANH:
        for i in range(width):
            y[i] = _sigmoid(x[i] + x[i]) / _HALF - _ONE
    else:
        # GELU's approximation by tanh is a swish of a cubic.
        linear = np.float32(1 if kind == SWISH else math.sqrt(8 / math.pi))
        cubic = np.float32(0 if kind == SWISH else 0.044715 * linear)
        for i in range(width):
            y[i] = x[i] * _sigmoid(x[i] * (linear + cubic * x[i] * x[i]))


@helper
def _normalize(step: Any, x: Any, y: Any) -> None:
    width, mean, squares = step.width, np.float32(0), np.float32(0)
    weight, bias = pointer(step.settings[0], np.float32), pointer(step.settings[1], np.float32)
    for i in range(width if step.kind == LAYER_NORM else 0):
        mean += x[i]
    mean /= np.float32(width)
    for i in range(width):
        squares += (x[i] - mean) * (x[i] - mean)
    scale = np.float32(1 / math.sqrt(squares / width + step.epsilon))
    for i in range(width):
        y[i] = (x[i] - mean) * scale * weight[i] + bias[i]


@helper
def _sigmoid(x: Any) -> Any:
    small = exp(-abs(x))
    return (_ONE if x > 0 else small) / (_ONE + small)


@helper
def _normal_share(x: Any) -> Any:
    """The normal distribution's share below x, within 1e-7, by formula 26.2.17 of Abramowitz and Stegun."""
    t, series = _ONE / (_ONE + np.float32(0.2316419) * abs(x)), np.float32(0)
    for coefficient in (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530):
        series = (series + np.float32(coefficient)) * t
    tail = series * exp(-_HALF * x * x) * np.float32(0.39894228)
    return _ONE - tail if x > 0 else tail
