"""The graphs of one batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.data.indexed import Integers, Rows, ranges
from fairseq_amr.data.vocabulary import END

NO_ANCHORS = np.empty(0, np.int64)


@dataclass(frozen=True)
class GraphBatch:
    """Sidecar rows. They stay in numpy on the host, where the model plans its attention from them."""

    rows: list[Integers]
    # Each sentence's, as `data/anchors.py` describes them, for a model that reads them. An empty one anchors nothing.
    anchors: list[Integers] = field(default_factory=list)

    def select(self, indices: Sequence[int]) -> GraphBatch:
        return GraphBatch(*([own[index] for index in indices] if own else [] for own in (self.rows, self.anchors)))

    def followed_by(self, other: GraphBatch) -> GraphBatch:
        return GraphBatch(self.rows + other.rows, self.anchors + other.anchors)

    def replace(self, where: Sequence[bool], row: Integers) -> GraphBatch:
        """With this unanchored graph in those places."""
        return GraphBatch(
            [row if swap else own for swap, own in zip(where, self.rows, strict=True)],
            [NO_ANCHORS if swap else own for swap, own in zip(where, self.anchors, strict=False)],
        )

    def anchors_of(self, lengths: Integers, skipped: int = 0) -> NDArray[np.int64]:
        """[T, 2] for sentences of these lengths, end to end, whose first `skipped` tokens are the model's own."""
        padded = np.zeros((len(lengths), 2 * lengths.max()), np.int64)
        for row, own in zip(padded[:, 2 * skipped :], self.anchors, strict=True):
            row[: len(own)] = own[: len(row)]  # fairseq may have truncated the sentence
        return padded.reshape(len(lengths), -1, 2)[np.arange(lengths.max()) < lengths[:, None]]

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
