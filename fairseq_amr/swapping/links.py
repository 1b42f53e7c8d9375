"""Which pieces translate which: two HMM aligners, one each way, trained to agree (Liang et al. 2006)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.data.indexed import Integers

type Floats = NDArray[np.float32]
type Link = tuple[int, int]

# The first rounds ignore word order, as IBM Model 1 does.
_ROUNDS_WITHOUT_ORDER, _ROUNDS = 4, 8
_LONGEST_JUMP = 6
_UNLINKED_SHARE = 0.15
# Added to each piece's total, so that a rare piece cannot claim all that stands near it.
_DOUBT = 0.3
_SURE_ENOUGH = 0.4
_BLOCK = 128


def find_links(sources: Sequence[Sequence[int]], targets: Sequence[Sequence[int]]) -> list[list[Link]]:
    """For each pair, the positions in source and target that belong together."""
    if not sources:
        return []
    order = np.lexsort([[len(each) for each in side] for side in (targets, sources)]).tolist()
    groups = list(batched(order, _BLOCK, strict=False))
    padded = [[_padded([side[pair] for pair in group]) for side in (sources, targets)] for group in groups]
    known, cells = _numbered_cells(padded)
    forth, back = _Direction.of(known >> 32, targets), _Direction.of(known & 0xFFFFFFFF, sources)
    links: list[list[Link]] = [[] for _ in sources]
    for finished in range(1, _ROUNDS + 1):
        counts = np.zeros(len(known), np.float32)
        for group, (source, target), own in zip(groups, padded, cells, strict=True):
            agreed = forth.posteriors(source, target, own) * back.posteriors(target, source, own.mT).mT
            np.add.at(counts, own.ravel(), (np.sqrt(agreed) if finished <= 2 else agreed).ravel())
            for row, here, there in np.argwhere(agreed > _SURE_ENOUGH**2).tolist() if finished == _ROUNDS else ():
                links[group[row]].append((here - 1, there - 1))
        for direction in (forth, back):
            direction.learn(counts, with_order=finished >= _ROUNDS_WITHOUT_ORDER)
    return links


def _padded(rows: list[Sequence[int]]) -> NDArray[np.int64]:
    """Symbols are counted from 1 here, and 0 pads. A padded first place is where the jumps start."""
    width = max(map(len, rows))
    return np.array([[-1, *row, *[-1] * (width - len(row))] for row in rows]) + 1


def _numbered_cells(groups: list[list[NDArray[np.int64]]]) -> tuple[Integers, list[Integers]]:
    """Every pair of symbols that meet, as one number, and for each group [B, source, target] indices to those."""
    keys, cells = [], []
    for sources, targets in groups:
        own, indices = np.unique(sources[:, :, None] << 32 | targets[:, None], return_inverse=True)
        keys.append(own)
        cells.append(indices.astype(np.int32))
    known, numbers = np.unique(np.concatenate(keys), return_inverse=True)
    renumbered = np.split(numbers.astype(np.int32), np.cumsum([len(own) for own in keys])[:-1])
    return known, [own[indices] for own, indices in zip(renumbered, cells, strict=True)]


@dataclass
class _Direction:
    """How the `made` side comes from the `given` one. The first two fields have a row for each pair of symbols."""

    given_symbol: Integers
    translation: Floats
    frequency: Floats
    jumps: Floats
    jump_counts: NDArray[np.float64]

    @classmethod
    def of(cls, given_symbol: Integers, made: Sequence[Sequence[int]]) -> _Direction:
        counts = np.bincount(np.concatenate(made) + 1)
        translation = np.full(len(given_symbol), 1 / len(counts), np.float32)
        jumps = np.ones(2 * _LONGEST_JUMP + 1, np.float32)
        return cls(
            given_symbol, translation, (counts / counts.sum()).astype(np.float32), jumps, np.zeros((2, len(jumps)))
        )

    def posteriors(self, given: Integers, made: Integers, cells: Integers) -> Floats:
        """[B, given, made], by the forward-backward algorithm. A piece without a link leaves the position as it is."""
        steps = np.arange(given.shape[1])
        kinds = (steps - steps[:, None]).clip(-_LONGEST_JUMP, _LONGEST_JUMP) + _LONGEST_JUMP
        real, moves = (given > 0).astype(np.float32), self.jumps[kinds]
        leaving = 1 / (real @ moves.T)
        linked = self.translation[cells.transpose(2, 0, 1)] * real * (made.T > 0)[:, :, None]
        unlinked = np.where(made.T > 0, _UNLINKED_SHARE * self.frequency[made.T], np.float32(1))[:, :, None]
        before, reached, totals = np.empty_like(linked), np.empty_like(linked), np.empty_like(unlinked)
        position = np.ones_like(real) * (steps == 0)
        for step in range(len(linked)):
            before[step] = position * leaving
            reached[step] = before[step] @ moves
            position = reached[step] * linked[step] + position * unlinked[step]
            totals[step] = position.sum(1, keepdims=True)
            position /= totals[step]
        rest = np.ones_like(real)
        for step in reversed(range(len(linked))):
            rest /= totals[step]
            linked[step] *= rest
            rest = linked[step] @ moves.T * leaving + rest * unlinked[step]
        before, posteriors = before.reshape(-1, len(steps)), reached * linked
        taken = before.T @ linked.reshape(before.shape) * moves
        offered = (before.reshape(linked.shape) * posteriors.sum(2, keepdims=True)).sum(0).T @ real * moves
        self.jump_counts += [np.bincount(kinds.ravel(), each.ravel(), len(self.jumps)) for each in (taken, offered)]
        return posteriors.transpose(1, 2, 0)

    def learn(self, counts: Floats, with_order: bool) -> None:
        totals = np.bincount(self.given_symbol, counts) + _DOUBT
        self.translation = ((counts + 1e-7) / totals[self.given_symbol]).astype(np.float32)
        if with_order:
            taken, offered = self.jump_counts + 1
            self.jumps *= (taken / offered).astype(np.float32)
        self.jump_counts[:] = 0
