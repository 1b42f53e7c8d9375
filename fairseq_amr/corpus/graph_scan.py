"""Reads a graph file once: its graphs go to a scratch store, and only small traces stay in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.data.indexed import Integers, RowReader, Rows, RowWriter, blocks, ranges
from fairseq_amr.data.vocabulary import PLACEHOLDER_GRAPH, GraphVocabulary, graph_row
from fairseq_amr.graphs.clues import CLUE, graph_clue
from fairseq_amr.graphs.levi import GraphError
from fairseq_amr.graphs.records import GraphFile, Record
from fairseq_amr.parallel import chunked, ordered_map
from fairseq_amr.progress import counted


class Failure(NamedTuple):
    line: int
    cause: str


class _Numbering(dict[str, tuple[int]]):
    """Numbers labels as they are met, below zero so that they stand out from a row's other values."""

    def __missing__(self, label: str) -> tuple[int]:
        self[label] = (~len(self),)
        return self[label]


class _Chunk(NamedTuple):
    rows: Rows
    labels: list[str]
    clues: NDArray[Any]
    nodes: Integers
    failures: dict[int, Failure]


@dataclass(frozen=True)
class ScannedGraphs:
    """`store` has a row for each graph, then one for the placeholder, which index -1 therefore reaches."""

    file: GraphFile
    store: RowReader
    labels: list[str]
    clues: NDArray[Any]
    nodes: Integers
    failures: dict[int, Failure]

    @property
    def failed(self) -> NDArray[np.bool_]:
        return self.nodes == 0

    def labels_of(self, graphs: Integers) -> Iterator[str]:
        used = np.zeros(len(self.labels), dtype=bool)
        for block in blocks(graphs):
            values = self.store.take(block).values
            used[~values[values < 0]] = True
        return (self.labels[label] for label in np.flatnonzero(used))

    def encode(self, graphs: Integers, vocabulary: GraphVocabulary) -> Iterator[Rows]:
        """Sidecar rows, in blocks. Each distinct label is split into pieces just once."""
        table = Rows.of([vocabulary.encode_label(label) for label in self.labels])
        table_starts = np.cumsum(table.sizes) - table.sizes
        for block in blocks(graphs):
            rows = self.store.take(block)
            is_label = rows.values < 0
            labels = ~rows.values[is_label]
            widths = np.ones(len(rows.values), np.int32)
            widths[is_label] = table.sizes[labels]
            values = np.repeat(rows.values, widths)
            values[values < 0] = table.values[ranges(table_starts[labels], table.sizes[labels])]
            yield Rows(values, np.add.reduceat(widths, np.cumsum(rows.sizes) - rows.sizes))


def scan_graphs(file: GraphFile, store: Path, workers: int) -> ScannedGraphs:
    numbering = _Numbering()
    clues = [np.empty(0, CLUE)]
    nodes: list[Integers] = [np.empty(0, np.int32)]
    failures: dict[int, Failure] = {}
    seen = 0
    # Plain tuples cross to a worker several times faster than named ones.
    records = counted(chunked(map(tuple, file.records()), 250), file.path.name, "graphs")
    with RowWriter(store) as writer:
        for chunk in ordered_map(partial(_scan_chunk, file.notation), records, workers):
            values = chunk.rows.values
            renumbered = np.array([numbering[label][0] for label in chunk.labels])
            values[values < 0] = renumbered[~values[values < 0]]
            writer.append(chunk.rows)
            clues.append(chunk.clues)
            nodes.append(chunk.nodes)
            failures.update({seen + index: failure for index, failure in chunk.failures.items()})
            seen += len(chunk.clues)
        writer.append(Rows.of([graph_row(PLACEHOLDER_GRAPH, numbering.__getitem__)]))
    return ScannedGraphs(
        file, RowReader(store), list(numbering), np.concatenate(clues), np.concatenate(nodes), failures
    )


def _scan_chunk(notation: str, records: list[tuple[Any, ...]]) -> _Chunk:
    numbering = _Numbering()
    rows, clues, nodes, failures = [], [], [], {}
    for index, record in enumerate(map(Record._make, records)):
        try:
            graph = record.parse(notation)
        except GraphError as error:
            graph, failures[index] = None, Failure(record.line, str(error))
        rows.append(graph_row(graph or PLACEHOLDER_GRAPH, numbering.__getitem__))
        clues.append(graph_clue(record, graph))
        nodes.append(len(graph.labels) if graph else 0)
    return _Chunk(Rows.of(rows), list(numbering), np.array(clues, CLUE), np.array(nodes, np.int32), failures)
