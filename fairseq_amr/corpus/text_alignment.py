"""Whether the two sides of a corpus are in step, though their line counts agree."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from fairseq_amr.data.indexed import Integers
from fairseq_amr.errors import UserError

_FEWEST_LINES = 10
_CLEARLY_BETTER = 0.6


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
