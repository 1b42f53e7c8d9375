"""Writes one split's graphs beside its binarized text."""

from pathlib import Path

import numpy as np

from fairseq_amr.corpus.graph_alignment import AlignedGraphs
from fairseq_amr.data.folder import DataFolder, dataset_fingerprint
from fairseq_amr.data.indexed import Integers, RowWriter, smallest_dtype
from fairseq_amr.data.manifest import SidecarRecord
from fairseq_amr.data.vocabulary import GraphVocabulary, fingerprint


def write_sidecar(
    folder: DataFolder,
    split: str,
    aligned: AlignedGraphs,
    lines: Integers,
    vocabulary: GraphVocabulary,
    binarized_source: Path,
    command: str,
) -> SidecarRecord:
    """`lines` are the lines of the source file that the split holds, counted from 0."""
    with RowWriter(folder.sidecar(split), smallest_dtype(len(vocabulary))) as writer:
        for rows in aligned.scanned.encode(aligned.graph_of_line[lines], vocabulary):
            writer.append(rows)
    return SidecarRecord(
        count=len(lines),
        failed=(np.flatnonzero(np.isin(lines, aligned.failed_lines)) + 1).tolist(),
        source=dataset_fingerprint(binarized_source),
        source_dictionary=fingerprint(vocabulary.source_symbols),
        graph_dictionary=vocabulary.fingerprint,
        graphs=dataset_fingerprint(folder.sidecar(split)),
        command=command,
    )
