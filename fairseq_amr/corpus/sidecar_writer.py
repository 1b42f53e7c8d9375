"""Writes one split's graphs and anchors beside its binarized text."""

from functools import partial
from pathlib import Path

import numpy as np

from fairseq_amr.corpus.graph_alignment import AlignedGraphs
from fairseq_amr.corpus.graph_scan import StoredGraphs
from fairseq_amr.data.anchors import Anchoring
from fairseq_amr.data.folder import DataFolder, dataset_fingerprint
from fairseq_amr.data.indexed import Integers, RowReader, Rows, RowWriter, smallest_dtype
from fairseq_amr.data.manifest import SidecarRecord
from fairseq_amr.data.vocabulary import GraphVocabulary, fingerprint
from fairseq_amr.parallel import CHUNK_SIZE, ordered_map


def write_sidecar(
    folder: DataFolder,
    split: str,
    aligned: AlignedGraphs,
    lines: Integers,
    vocabulary: GraphVocabulary,
    binarized_source: Path,
    command: str,
    workers: int,
) -> SidecarRecord:
    """`lines` are the lines of the source file that the split holds, counted from 0."""
    graphs, source = aligned.graph_of_line[lines], RowReader(binarized_source)
    with RowWriter(folder.sidecar(split), smallest_dtype(len(vocabulary))) as writer:
        for rows in aligned.scanned.encode(graphs, vocabulary):
            writer.append(rows)
    starts = range(0, len(source), CHUNK_SIZE)
    sentences = (source.take(np.arange(start, min(start + CHUNK_SIZE, len(source)))) for start in starts)
    work = partial(_anchor_chunk, Anchoring(vocabulary.source_symbols, vocabulary.subwords))
    chunks = zip(sentences, aligned.scanned.stored(graphs), strict=True)
    with RowWriter(folder.anchors(split), np.uint16) as writer:
        for rows in ordered_map(work, chunks, workers if len(starts) > 1 else 1):
            writer.append(rows)
    return SidecarRecord(
        count=len(lines),
        failed=(np.flatnonzero(np.isin(lines, aligned.failed_lines)) + 1).tolist(),
        source=dataset_fingerprint(binarized_source),
        source_dictionary=fingerprint(vocabulary.source_symbols),
        graph_dictionary=vocabulary.fingerprint,
        graphs=dataset_fingerprint(folder.sidecar(split)),
        command=command,
        anchors=dataset_fingerprint(folder.anchors(split)),
    )


def _anchor_chunk(anchoring: Anchoring, chunk: tuple[Rows, StoredGraphs]) -> Rows:
    sentences, graphs = chunk
    return Rows.of(
        [anchoring.anchors(row.tolist(), graph) for row, graph in zip(sentences.split(), graphs, strict=True)]
    )
