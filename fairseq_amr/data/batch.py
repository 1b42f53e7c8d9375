"""The graphs of one batch."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.data.indexed import Integers, Rows, ranges
from fairseq_amr.data.vocabulary import END


@dataclass(frozen=True)
class GraphBatch:
    """Sidecar rows. They stay in numpy on the host, where the model plans its attention from them."""

    rows: list[Integers]

    def select(self, indices: Iterable[int]) -> "GraphBatch":
        return GraphBatch([self.rows[index] for index in indices])

    def replace(self, where: Iterable[bool], row: Integers) -> "GraphBatch":
        return GraphBatch([row if swap else own for swap, own in zip(where, self.rows, strict=True)])

    @cached_property
    def _joined(self) -> Rows:
        return Rows(np.concatenate(self.rows, dtype=np.int64), np.array([len(row) for row in self.rows]))

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.cumsum(self._joined.sizes) - self._joined.sizes

    @cached_property
    def node_counts(self) -> Integers:
        return self._joined.values[self._starts]

    @cached_property
    def edge_counts(self) -> Integers:
        return self._joined.values[self._starts + 1]

    @cached_property
    def edges(self) -> Integers:
        """[E, 2] parents and children, numbered within their own graph."""
        return self._joined.values[ranges(self._starts + 2, 2 * self.edge_counts)].reshape(-1, 2)

    @cached_property
    def labels(self) -> Rows:
        """The pieces of every node in the batch."""
        skipped = 2 + 2 * self.edge_counts
        values = self._joined.values[ranges(self._starts + skipped, self._joined.sizes - skipped)]
        return Rows(values[values != END], np.diff(np.flatnonzero(values == END), prepend=-1) - 1)
