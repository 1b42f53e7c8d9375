"""Which training pairs are kept, and which are held out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.data.indexed import Integers
from fairseq_amr.errors import UserError


@dataclass(frozen=True)
class Cleaning:
    max_length: int
    max_ratio: float

    def rejects(self, lengths: Integers) -> dict[str, Integers]:
        """The lines to drop, under the first reason that applies. `lengths` is [lines, 2]."""
        shorter, longer = lengths.min(1), lengths.max(1)
        empty = shorter == 0
        long = ~empty & (longer > self.max_length)
        uneven = ~empty & ~long & (longer > self.max_ratio * shorter)
        return {
            "an empty side": np.flatnonzero(empty),
            f"more than {self.max_length} words": np.flatnonzero(long),
            f"a length ratio above {self.max_ratio:g}": np.flatnonzero(uneven),
        }


def hold_out(lines: Integers, keys: NDArray[Any], size: int, sets: int) -> list[Integers]:
    """`sets` sets of `size` lines, no two of which share a sentence.

    `keys` is [all lines, 2]. Pairs that occur once are taken first, since holding them out costs no others.
    """
    repeats = np.zeros(len(lines), dtype=bool)
    for side in keys[lines].T:
        _, inverse, counts = np.unique(side, return_inverse=True, return_counts=True)
        repeats |= counts[inverse] > 1
    shuffled = np.random.default_rng(0).permutation(len(lines))
    chosen: list[int] = []
    sources, targets = set(), set()
    for line in lines[shuffled[np.argsort(repeats[shuffled], kind="stable")]]:
        source, target = keys[line]
        if source not in sources and target not in targets:
            sources.add(source)
            targets.add(target)
            chosen.append(line)
            if len(chosen) == size * sets:
                break
    if len(chosen) < size * sets:
        raise UserError(f"--holdout {size} would leave nothing to train on: there are {len(lines):,} clean pairs.")
    return list(np.sort(np.reshape(chosen, (sets, size))))


def sharing(keys: NDArray[Any], held_keys: NDArray[Any]) -> NDArray[np.bool_]:
    """Which pairs repeat a held-out sentence, on either side."""
    return np.isin(keys[:, 0], held_keys[:, 0]) | np.isin(keys[:, 1], held_keys[:, 1])
