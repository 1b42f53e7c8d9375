"""The output layer, the softmax and the choice of the best words in one pass, which keeps no row of logits."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fairseq_amr.speed.cpu.jit import helper, kernel, share
from fairseq_amr.speed.cpu.products import CHUNK_ROWS, Panels, multiply_panels, prepared
from fairseq_amr.speed.cpu.tiles import PANEL
from fairseq_amr.speed.cpu.vectors import exp, larger, pointer

_WORDS_AT_ONCE = 512
_BLOCK = 64


def best_continuations(
    output: Panels, features: Tensor, totals: NDArray[np.float32], beams: int, banned: tuple[int, int]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """As `search/choice.py` gives them. The two `banned` words keep their share of the probability."""
    x = output.checked(features)
    scores = np.full((len(totals) // beams, 2 * beams), -np.inf, np.float32)
    places = np.empty(scores.shape, np.int64)
    _choose(output.layer, output.outputs, x.data_ptr(), np.ascontiguousarray(totals), banned, scores, places)
    return scores, *np.divmod(places, output.outputs)


@kernel
def _choose(threads: int, layer: Any, words: int, x: int, totals: Any, banned: Any, scores: Any, places: Any) -> None:
    # For each thread's share of the words, and each row: its best logits and their words, and its log of sums.
    shape = threads, len(totals), scores.shape[1]
    logits, chosen, log_sums = np.empty(shape, np.float32), np.empty(shape, np.int64), np.empty(shape[:2], np.float32)
    for thread in numba.prange(threads):
        start, end = share(layer[4], np.intp(thread), threads)
        _scan(layer, words, x, banned, start, end, logits[thread], chosen[thread], log_sums[thread])
    _merge(words, totals, logits, chosen, log_sums, scores, places)


@helper
def _scan(
    layer: Any, words: int, x: int, banned: Any, start: int, end: int, logits: Any, chosen: Any, log_sums: Any
) -> None:
    rows, stride = len(logits), 4 * layer[3]
    space = np.empty((min(rows, CHUNK_ROWS), _WORDS_AT_ONCE + 16), np.float32)
    address, sums = np.intp(space.ctypes.data), np.empty(rows, np.float32)
    for row in range(rows):
        log_sums[row], sums[row] = -3e38, 0  # until the end, the highest logit, and a sum that is relative to it
        for rank in range(logits.shape[1]):
            logits[row, rank], chosen[row, rank] = -np.inf, 0
    for first in range(0, rows, CHUNK_ROWS):
        count = min(CHUNK_ROWS, rows - first)
        factor = prepared(layer, x + first * stride, stride, count)
        for panel in range(start, end, _WORDS_AT_ONCE // PANEL):
            last = min(panel + _WORDS_AT_ONCE // PANEL, end)
            multiply_panels(layer, np.bool_(False), factor, address, space.strides[0], panel, last)
            word, size = panel * PANEL, min(last * PANEL, words) - panel * PANEL
            for row in range(first, first + count):
                at = address + (row - first) * space.strides[0]
                values, highest = pointer(at, np.float32), _highest(at, size)
                peak, total = larger(highest, log_sums[row]), np.float32(0)
                for i in range(size):
                    total += exp(values[i] - peak)
                sums[row], log_sums[row] = sums[row] * exp(log_sums[row] - peak) + total, peak
                if highest > logits[row, -1]:
                    _enter_best(at, word, size, banned, logits[row], chosen[row])
    for row in range(rows):
        log_sums[row] += np.log(larger(sums[row], np.float32(1)))


@helper
def _highest(address: int, count: int) -> Any:
    values, highest = pointer(address, np.float32), np.float32(-3e38)
    for i in range(count):
        highest = larger(highest, values[i])
    return highest


@helper
def _enter_best(address: int, word: int, count: int, banned: Any, logits: Any, chosen: Any) -> None:
    values = pointer(address, np.float32)
    for start in range(0, count, _BLOCK):
        size = min(_BLOCK, count - start)
        for i in range(start, start + size if _highest(address + 4 * start, size) > logits[-1] else start):
            if values[i] > logits[-1] and word + i != banned[0] and word + i != banned[1]:
                _enter(values[i], word + i, logits, chosen)


@helper
def _enter(score: Any, item: int, scores: Any, items: Any) -> None:
    """Into a list that is sorted by score, in place of its last."""
    rank = len(scores) - 1
    while rank and score > scores[rank - 1]:
        scores[rank], items[rank] = scores[rank - 1], items[rank - 1]
        rank -= 1
    scores[rank], items[rank] = score, item


@helper
def _merge(words: int, totals: Any, logits: Any, chosen: Any, log_sums: Any, scores: Any, places: Any) -> None:
    threads, rows, count = logits.shape
    for row in range(rows):
        sentence, log_sum = row // (count // 2), log_sums[0, row]
        for thread in range(1, threads):
            log_sum = np.logaddexp(log_sum, log_sums[thread, row])
        for rank in range(count if row % (count // 2) == 0 else 0):
            places[sentence, rank] = row * words
        for thread in range(threads):
            for rank in range(count):
                score = logits[thread, row, rank] - log_sum + totals[row]
                if score > scores[sentence, -1]:
                    _enter(score, row * words + chosen[thread, row, rank], scores[sentence], places[sentence])
