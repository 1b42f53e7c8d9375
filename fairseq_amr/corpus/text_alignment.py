"""Whether the two sides of a corpus are in step, though their line counts agree."""

import re
import zlib
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.data.indexed import Integers
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.overlap import window_means

_FEWEST_LINES = 10
_CLEARLY_BETTER = 0.6
_WINDOW = 60
_OFFSETS = (-3, -2, -1, 1, 2, 3)
_BLOCK = 200_000
_NUMBER = re.compile(r"\d{1,18}")


def trace_of(line: str) -> tuple[int, int]:
    """What a translation keeps of a line: about its length, and its numbers, in any script's digits."""
    numbers = _NUMBER.findall(line)
    return len(line), sum({1 << zlib.crc32(b"%d" % int(each)) % 31 for each in numbers}) if numbers else 0


def check_in_step(paths: list[Path], traces: Integers) -> None:
    """`traces` is [lines, sides, 2]."""
    for start in range(0, max(len(traces) - _WINDOW, 1), _BLOCK):
        line = _first_shift(traces[start : start + _BLOCK + _WINDOW])
        if line is not None:
            raise UserError(
                f"{paths[0]} and {paths[1]} are out of step from about line {start + line + 1}: lengths and numbers "
                "stop agreeing there. Look for a missing, split or merged line, or pass --allow-shifts to go on."
            )


def _first_shift(traces: Integers) -> int | None:
    rows = np.flatnonzero(traces[:, :, 0].all(1))
    if len(rows) < 2 * _FEWEST_LINES:
        return None
    window, sizes, numbers = min(_WINDOW, len(rows)), np.log(traces[rows, :, 0] + 3), traces[rows, :, 1]
    usual_ratio = np.median(sizes[:, 0]) - np.median(sizes[:, 1])

    def misfit(offset: int) -> NDArray[Any]:
        lengths = np.abs(sizes[:, 0] - np.roll(sizes[:, 1], offset) - usual_ratio).clip(max=1)
        others = np.roll(numbers[:, 1], offset)
        return lengths + 0.3 * ((numbers[:, 0] & others == 0) & (numbers[:, 0] > 0) & (others > 0))

    own, rivals = misfit(0), [misfit(offset) for offset in _OFFSETS]
    own_mean, rival_means = window_means(own, window), np.array([window_means(rival, window) for rival in rivals])
    # A neighbour fits clearly better: a small shift. Few lines need a larger margin.
    shifted = rival_means.min(0) < own_mean * _CLEARLY_BETTER ** np.sqrt(_WINDOW / window) - 0.02
    # Elsewhere lines fit far better than their neighbours, and here no better: a large shift, or a shuffle.
    fit = own_mean / np.maximum(rival_means.mean(0), 1e-9)
    good_fit, good_mean = np.percentile([fit, own_mean], 20, axis=1)
    if window == _WINDOW and good_fit < 0.45:
        shifted |= (fit > 0.95) & (own_mean > 2.5 * good_mean + 0.05)
    if not shifted.any():
        return None
    # The shift starts where the running lead over the neighbours peaks.
    first = int(shifted.argmax())
    begin, end = max(0, first - window), min(first + 2 * window, len(rows))
    neighbours = np.mean([rival[begin:end] for rival in rivals], 0)
    best = rivals[int(rival_means[:, first].argmin())][begin:end]
    is_small = rival_means[:, first].min() < _CLEARLY_BETTER * own_mean[first]
    running = np.concatenate([[0], np.cumsum((best if is_small else 0.7 * neighbours) - own[begin:end])])
    return int(rows[min(begin + int(running.argmax()), end - 1)])


def check_blank_lines(paths: list[Path], lengths: Integers) -> None:
    """A stray blank line on each side keeps the counts equal, and shifts every pair between the two."""
    blank = lengths == 0
    lone = np.flatnonzero(blank[:, 0] != blank[:, 1])
    written = np.flatnonzero(~blank.all(1))
    for first, last in pairwise(lone.tolist()):
        late = int(blank[first, 1])
        if blank[last, late]:
            continue
        spans_the_files = (first, last) == (written[0], written[-1]) and len(lone) == 2 and last > first + 1
        if spans_the_files or _fits_better_shifted(lengths[first : last + 1, late], lengths[first : last + 1, ~late]):
            raise UserError(
                f"{paths[0]} and {paths[1]} are out of step: line {first + 1} of {paths[late]} and line {last + 1} of "
                f"{paths[~late]} are blank, which shifts the pairs between them. Delete those two lines."
            )


def _fits_better_shifted(late: Integers, early: Integers) -> bool:
    def misfit(one: Integers, other: Integers) -> float:
        ratios = np.log1p(one) - np.log1p(other)
        return float(np.abs(ratios - np.median(ratios)).mean())

    if len(late) <= _FEWEST_LINES:
        return False
    return misfit(late[1:], early[:-1]) < _CLEARLY_BETTER * misfit(late[1:-1], early[1:-1])
