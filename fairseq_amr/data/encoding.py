"""Graphs that come in one by one, as a model reads them."""

from collections.abc import Sequence

import numpy as np

from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.graphs.levi import LeviGraph


def encode_graphs(
    folder: DataFolder,
    sources: Sequence[Sequence[int]],
    graphs: Sequence[LeviGraph | None],
    control: str,
    anchored: bool,
) -> GraphBatch:
    """`control` is the one that the model was trained under. Single sentences have no shuffle."""
    if control == "chain":
        chains = [folder.anchoring.chain(tokens) for tokens in sources]
        return GraphBatch([np.array(row) for row, _ in chains], [np.array(anchors) for _, anchors in chains])
    graphs = [None] * len(graphs) if control == "empty" else graphs
    pairs = zip(sources, graphs, strict=True) if anchored else ()
    anchors = [np.array(folder.anchoring.anchors(tokens, graph)) for tokens, graph in pairs]
    return GraphBatch([np.array(folder.vocabulary.encode(graph)) for graph in graphs], anchors)
