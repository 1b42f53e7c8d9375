"""Statistics of a graph file or a data folder, and the graph of one sentence."""

import tempfile
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_amr.corpus.graph_scan import StoredGraphs, scan_graphs
from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import Integers, RowReader, Rows, blocks
from fairseq_amr.data.vocabulary import UNKNOWN, GraphVocabulary, placeholder_row
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.anchors import find_anchors
from fairseq_amr.graphs.levi import GraphError, LeviGraph
from fairseq_amr.graphs.pairing import pick
from fairseq_amr.graphs.records import GraphFile
from fairseq_amr.parallel import chunked, ordered_map
from fairseq_amr.text.lines import composed

_PERCENTILES = {"min": 0, "p25": 25, "median": 50, "p75": 75, "p95": 95, "max": 100}


def inspect_file(file: GraphFile, vocabulary: GraphVocabulary | None, workers: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        scanned = scan_graphs(file, Path(scratch, "graphs"), workers)
        good = np.flatnonzero(~scanned.failed)
        carrying = good[scanned.clues["loose"][good] != 0]
        sentences = chunked(record.sentence or "" for record in pick(file.records(), carrying))
        counts = ordered_map(_count_anchors, zip(sentences, scanned.stored(carrying), strict=True), workers)
        anchored, concepts = np.sum([(0, 0), *counts], axis=0).tolist()
        unknown = _unknown_rate(map(_pieces, scanned.encode(good, vocabulary))) if vocabulary else None
    return {
        "graphs": len(scanned.nodes),
        "failed": [position + 1 for position in scanned.failures],
        "nodes": int(scanned.nodes.sum()),
        "sizes": _distribution(scanned.nodes[good]),
        "unknown_rate": unknown,
        "anchored": anchored / concepts if concepts else None,
        "failures": [{"position": at + 1, **failure._asdict()} for at, failure in scanned.failures.items()],
    }


def _count_anchors(chunk: tuple[list[str], StoredGraphs]) -> tuple[int, int]:
    pairs = [(composed(sentence), graph) for sentence, graph in zip(*chunk, strict=True) if graph]
    return sum(len(find_anchors(*pair)) for pair in pairs), sum(graph.concept_count() for _, graph in pairs)


def _anchored_share(folder: DataFolder, split: str, concepts: int) -> float | None:
    if not folder.manifest.sidecars[split].anchors or not concepts:
        return None
    folder.check_anchors(split)
    rows = (row for block in _all_rows(RowReader(folder.anchors(split))) for row in block.split())
    return sum(len(set(row[::2].tolist()) - {0}) for row in rows) / concepts


def inspect_folder(folder: DataFolder) -> dict[str, Any]:
    return {
        "source": folder.source,
        "target": folder.target,
        "graph_format": folder.manifest.graph_format,
        "splits": {split: _inspect_split(folder, split) for split in folder.splits()},
    }


def _inspect_split(folder: DataFolder, split: str) -> dict[str, Any]:
    found: dict[str, Any] = {"sentences": len(RowReader(folder.text(split, folder.source))), "text": {}}
    for language in (folder.source, folder.target):
        if folder.has_text(split, language):
            text = RowReader(folder.text(split, language))
            unknown = _unknown_rate(rows.values for rows in _all_rows(text))
            found["text"][language] = {"sizes": _distribution(text.sizes), "unknown_rate": unknown}
    if folder.manifest.graph_format == "none":
        return found
    folder.check_sidecar(split)
    graphs, failed = RowReader(folder.sidecar(split)), folder.manifest.sidecars[split].failed
    placeholder = placeholder_row(len(folder.source_symbols))
    sizes: list[int] = []
    concepts: list[int] = []

    def pieces_noting_sizes(rows: Rows) -> Integers:
        batch = GraphBatch(rows.split())
        real = [row for row in batch.rows if row[0] > 1 or row.tolist() != placeholder]
        sizes.extend(int(row[0]) for row in real)
        # Every role has two edges.
        concepts.append(sum(int(row[0]) - int(row[1]) // 2 for row in real))
        return batch.labels.values

    unknown, nodes = _unknown_rate(map(pieces_noting_sizes, _all_rows(graphs))), np.array(sizes, np.int64)
    return found | {
        "graphs": len(graphs),
        "failed": failed,
        "nodes": int(nodes.sum()),
        "sizes": _distribution(nodes),
        "unknown_rate": unknown,
        "anchored": _anchored_share(folder, split, sum(concepts)),
    }


def graph_in_file(file: GraphFile, position: int) -> tuple[str, LeviGraph]:
    record = next(islice(file.records(), position - 1, None), None)
    if record is None:
        raise UserError(f"{file.path} has fewer than {position:,} graphs.")
    try:
        return record.sentence or "", record.parse(file.notation)
    except GraphError as error:
        raise UserError(f"Graph {position} ({file.path}:{record.line}) failed: {error}") from None


def graphs_in_folder(folder: DataFolder, split: str) -> Callable[[int], LeviGraph]:
    """Graphs by their index, as the model sees them: after subwords and unknown symbols."""
    folder.check_sidecar(split)
    graphs = RowReader(folder.sidecar(split))
    return lambda index: folder.vocabulary.decode(graphs.take(np.array([index])).values.tolist())


def graph_in_folder(folder: DataFolder, split: str, position: int) -> tuple[str, LeviGraph]:
    graph_of, text = graphs_in_folder(folder, split), RowReader(folder.text(split, folder.source))
    if position > len(text):
        raise UserError(f"The split '{split}' has {len(text):,} sentences.")
    pieces = [folder.source_symbols[token] for token in text.take(np.array([position - 1])).values[:-1]]
    return folder.codec.join(pieces), graph_of(position - 1)


def anchored_words(sentence: str, graph: LeviGraph) -> dict[int, str]:
    sentence = composed(sentence)
    return {node: sentence[start:end] for node, (start, end) in find_anchors(sentence, graph).items()}


def anchored_words_in_folder(folder: DataFolder, split: str, position: int) -> dict[int, str]:
    if not folder.manifest.sidecars[split].anchors:
        return {}
    folder.check_anchors(split)
    tokens, anchors = (
        RowReader(stem).take(np.array([position - 1])).values
        for stem in (folder.text(split, folder.source), folder.anchors(split))
    )
    nodes = anchors[::2].astype(int) - 1
    return {
        int(node): folder.anchoring.spelling.text(tokens[nodes == node].tolist()).strip() for node in set(nodes) - {-1}
    }


def _all_rows(reader: RowReader) -> Iterable[Rows]:
    return map(reader.take, blocks(np.arange(len(reader))))


def _pieces(rows: Rows) -> Integers:
    return GraphBatch(rows.split()).labels.values


def _unknown_rate(chunks: Iterable[Integers]) -> float:
    counts = np.sum([(0, 0), *(((chunk == UNKNOWN).sum(), len(chunk)) for chunk in chunks)], axis=0)
    return float(counts[0] / max(counts[1], 1))


def _distribution(sizes: Integers) -> dict[str, float]:
    if not len(sizes):
        return {}
    values = np.percentile(sizes, list(_PERCENTILES.values()), method="nearest")
    return {**dict(zip(_PERCENTILES, map(int, values), strict=True)), "mean": round(float(sizes.mean()), 1)}
