"""`Attention.over_rows`, reading keys and values where they lie. Arrays of `uint16` hold bf16."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from fairseq_amr.speed.cpu.jit import helper, kernel, share
from fairseq_amr.speed.cpu.vectors import add_scaled, data_of, dot, exp, larger, load, prefetch, store, zeros

DTYPES = (torch.float32, torch.bfloat16)
# A sentence's beams read nearly the same keys. While they do, they take turns at fetching the next sentence's.
_USUAL_BEAMS = 5


def attend_rows(query: Tensor, table: Tensor, index: Tensor, lengths: Tensor, bias: Tensor) -> Tensor:
    contexts = query.new_empty(len(query), table.size(1) // 2)
    lanes = (0,) * (contexts.size(1) // bias.size(1))
    _attend_rows(_array(query), _array(table), index.numpy(), lengths.numpy(), _array(bias), lanes, _array(contexts))
    return contexts


def _array(x: Tensor) -> Any:
    assert x.is_contiguous()
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()


@kernel
def _attend_rows(
    threads: int, queries: Any, table: Any, index: Any, lengths: Any, bias: Any, lanes: Any, contexts: Any
) -> None:
    for thread in numba.prange(threads):
        first, end = share(len(contexts), np.intp(thread), threads)
        attend(queries[first:end], table, index[first:end], lengths[first:end], bias, lanes, contexts[first:end])


@helper
def attend(queries: Any, table: Any, index: Any, lengths: Any, bias: Any, lanes: Any, contexts: Any) -> None:
    rows, positions = index.shape
    width, size = table.shape[1] // 2, len(lanes)
    heads, scale = width // size, np.float32(size**-0.5)
    space = np.empty(heads * (positions + 15), np.float32)
    keys, seen_rows, biases = data_of(table), data_of(index), data_of(bias)
    for row in range(rows):
        seen, own, later = lengths[row], row * positions, min(row + _USUAL_BEAMS, rows - 1) * positions
        scores, whole = data_of(space), (seen + 15) // 16 * 16
        for head in range(heads):
            query = load(data_of(queries), row * queries.shape[1] + head * size, lanes)
            for position in range(seen):
                key = load(keys, 2 * width * seen_rows[own + position] + head * size, lanes)
                scores[head * whole + position] = scale * dot(query, key) + biases[position * heads + head]
            for position in range(row % _USUAL_BEAMS, seen, _USUAL_BEAMS):
                prefetch(keys, 2 * width * seen_rows[later + position] + head * size, lanes)
        for head in range(heads):
            total, context = _exponentiate(scores, head * whole, seen), zeros(lanes)
            for position in range(seen):
                value = load(keys, (2 * seen_rows[own + position] + 1) * width + head * size, lanes)
                context = add_scaled(context, value, scores[head * whole + position])
            for position in range(row % _USUAL_BEAMS, seen, _USUAL_BEAMS):
                prefetch(keys, (2 * seen_rows[later + position] + 1) * width + head * size, lanes)
            context = add_scaled(zeros(lanes), context, np.float32(1) / total)
            store(data_of(contexts), row * contexts.shape[1] + head * size, context)


@helper
def _exponentiate(scores: Any, start: int, count: int) -> Any:
    """A softmax but for its division, whose divisor it returns. Its loops run on, to have no slow remainder."""
    end = start + (count + 15) // 16 * 16
    highest, total = np.float32(-3e38), np.float32(0)
    for i in range(start + count, end):
        scores[i] = highest
    for i in range(start, end):
        highest = larger(highest, scores[i])
    for i in range(start, end):
        scores[i] = exp(scores[i] - highest)
        total += scores[i]
    return total
