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
from fairseq_amr.graphs.levi import GraphError, LeviGraph, Placing
from fairseq_amr.graphs.records import GraphFile, Record
from fairseq_amr.parallel import CHUNK_SIZE, chunked, ordered_map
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
    placings: Rows
    labels: list[str]
    clues: NDArray[Any]
    nodes: Integers
    failures: dict[int, Failure]


@dataclass(frozen=True)
class StoredGraphs:
    """Some graphs in a form that is quick to send to a worker. A failed one comes back as None."""

    rows: Rows
    placings: Rows
    texts: dict[int, str]

    def __iter__(self) -> Iterator[LeviGraph | None]:
        texts = self.texts
        for stored, placed in zip(self.rows.split(), self.placings.split(), strict=True):
            row, (tokens, *placing) = stored.tolist(), placed.tolist()
            edges, marks = row[2 : 2 + 2 * row[1]], placing[tokens:]
            labels = [texts[label] for label in row[2 + 2 * row[1] :]]
            token_of = dict(zip(marks[::3], marks[1::3], strict=True))
            tag_of = {node: texts[tag] for node, tag in zip(marks[::3], marks[2::3], strict=True) if tag}
            found = Placing([texts[token] for token in placing[:tokens]], token_of, tag_of)
            graph = LeviGraph(labels, list(zip(edges[::2], edges[1::2], strict=True)), found)
            yield None if graph == PLACEHOLDER_GRAPH else graph


def _placing_row(placing: Placing, numbering: _Numbering) -> list[int]:
    """The number of tokens, the tokens, and then each placed node with its token and its tag."""
    row = [len(placing.tokens), *(numbering[token][0] for token in placing.tokens)]
    for node, token in placing.token_of.items():
        row += node, token, numbering[placing.tag_of[node]][0] if node in placing.tag_of else 0
    return row


@dataclass(frozen=True)
class ScannedGraphs:
    """`store` has a row for each graph, then one for the placeholder, which index -1 therefore reaches."""

    file: GraphFile
    store: RowReader
    placings: RowReader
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

    def stored(self, graphs: Integers) -> Iterator[StoredGraphs]:
        for start in range(0, len(graphs), CHUNK_SIZE):
            block = graphs[start : start + CHUNK_SIZE]
            rows, placings = self.store.take(block), self.placings.take(block)
            values = np.concatenate([rows.values, placings.values])
            yield StoredGraphs(rows, placings, {n: self.labels[~n] for n in np.unique(values[values < 0]).tolist()})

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
    placed = Path(f"{store}.placings")
    with RowWriter(store) as writer, RowWriter(placed) as placing_writer:
        for chunk in ordered_map(partial(_scan_chunk, file.notation), records, workers):
            renumbered = np.array([numbering[label][0] for label in chunk.labels])
            for rows, destination in ((chunk.rows, writer), (chunk.placings, placing_writer)):
                rows.values[rows.values < 0] = renumbered[~rows.values[rows.values < 0]]
                destination.append(rows)
            clues.append(chunk.clues)
            nodes.append(chunk.nodes)
            failures.update({seen + index: failure for index, failure in chunk.failures.items()})
            seen += len(chunk.clues)
        writer.append(Rows.of([graph_row(PLACEHOLDER_GRAPH, numbering.__getitem__)]))
        placing_writer.append(Rows.of([[0]]))
    return ScannedGraphs(
        file,
        RowReader(store),
        RowReader(placed),
        list(numbering),
        np.concatenate(clues),
        np.concatenate(nodes),
        failures,
    )


def _scan_chunk(notation: str, records: list[tuple[Any, ...]]) -> _Chunk:
    numbering = _Numbering()
    rows, placings, clues, nodes, failures = [], [], [], [], {}
    for index, record in enumerate(map(Record._make, records)):
        try:
            graph = record.parse(notation)
        except GraphError as error:
            graph, failures[index] = None, Failure(record.line, str(error))
        rows.append(graph_row(graph or PLACEHOLDER_GRAPH, numbering.__getitem__))
        placings.append(_placing_row((graph or PLACEHOLDER_GRAPH).placing, numbering))
        clues.append(graph_clue(record, graph))
        nodes.append(len(graph.labels) if graph else 0)
    return _Chunk(
        Rows.of(rows), Rows.of(placings), list(numbering), np.array(clues, CLUE), np.array(nodes, np.int32), failures
    )
