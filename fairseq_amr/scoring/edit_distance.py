"""The edit distance inside sacreBLEU's TER, compiled. TER asks for it up to a thousand times for each sentence."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numba
import numpy as np

# Tercom looks only this far from the diagonal.
_REACH = 25
_SAME, _REPLACED, _DELETED, _INSERTED = b" sdi"


class EditDistance:
    """Has the interface and the results of sacreBLEU's `BeamEditDistance`."""

    def __init__(self, reference: Sequence[str]) -> None:
        self._numbers = _Numbers({word: number for number, word in enumerate(reference)})
        self._reference = self._numbered(reference)

    def __call__(self, output: Sequence[str]) -> tuple[int, str]:
        distance, edits = _edits(self._numbered(output), self._reference)
        return distance, edits.tobytes().decode()

    def _numbered(self, words: Sequence[str]) -> Any:
        return np.fromiter(map(self._numbers.__getitem__, words), np.int64, len(words))


class _Numbers(dict[str, int]):
    def __missing__(self, word: str) -> int:
        return self.setdefault(word, -1)


@numba.njit
def _edits(output: Any, reference: Any) -> tuple[int, Any]:
    rows, columns = len(output), len(reference)
    slope = columns / rows if rows else 1.0
    reach = math.ceil(slope / 2 + _REACH) if slope / 2 > _REACH else _REACH
    # Only the band around the diagonal is stored. The first row is all insertions, and the last ends at the corner.
    band, starts = np.empty((rows + 1, 2 * reach + 1), np.uint8), np.zeros(rows + 1, np.int64)
    costs, end = np.arange(columns + 1), columns + 1
    far = rows + columns + 1
    for row in range(1, rows + 1):
        middle, low, high = math.floor(row * slope), starts[row - 1], end
        starts[row], end = max(0, middle - reach), columns + 1 if row == rows else min(columns + 1, middle + reach)
        left, corner = far, costs[starts[row] - 1] if low < starts[row] <= high else far
        for column in range(starts[row], end):
            up, differs = costs[column] if low <= column < high else far, output[row - 1] != reference[column - 1]
            cost, edit = corner + differs, _REPLACED if differs else _SAME
            if up + 1 < cost:
                cost, edit = up + 1, _DELETED
            if left + 1 < cost:
                cost, edit = left + 1, _INSERTED
            costs[column], band[row, column - starts[row]], left, corner = cost, edit, cost, up
    edits, row, column = np.empty(rows + columns, np.uint8), rows, columns
    first = len(edits)
    while row or column:
        first -= 1
        edits[first] = edit = band[row, column - starts[row]] if row else _INSERTED
        row, column = row - (edit != _INSERTED), column - (edit != _DELETED)
    return costs[columns], edits[first:]


with suppress(RuntimeError):  # with nowhere to write, each run compiles
    _edits.enable_caching()
