"""Text and graphs together, as fairseq iterates over them."""

import zlib
from typing import Any

import numpy as np
from fairseq.data import BaseWrapperDataset, LanguagePairDataset
from fairseq.data.indexed_dataset import MMapIndexedDataset
from numpy.typing import NDArray

from fairseq_amr.data.anchors import Anchoring
from fairseq_amr.data.batch import NO_ANCHORS, GraphBatch
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import Integers
from fairseq_amr.data.vocabulary import GraphVocabulary, placeholder_row
from fairseq_amr.errors import UserError

GRAPH_CONTROLS = ["none", "shuffled", "empty", "chain"]


class Sidecar:
    """One split's rows, checked against the manifest and numbered as in `vocabulary`."""

    def __init__(self, folder: DataFolder, split: str, vocabulary: GraphVocabulary) -> None:
        folder.check_sidecar(split)
        own = folder.vocabulary
        if (own.source_symbols, own.graph_format, own.subwords) != (
            vocabulary.source_symbols,
            vocabulary.graph_format,
            vocabulary.subwords,
        ):
            raise UserError(
                f"{folder.root} differs from the first data folder in its source dictionary, graph format or "
                "subword model. Build every shard with the same --srcdict, --graph-format and --bpe."
            )
        self._rows = MMapIndexedDataset(str(folder.sidecar(split)))
        self._renumbered = None
        if own.symbols != vocabulary.symbols:
            shared = np.arange(len(own.source_symbols))
            self._renumbered = np.concatenate([shared, [vocabulary.index(symbol) for symbol in own.symbols]])

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Integers:
        row = self._rows[index].numpy()
        if self._renumbered is None:
            return row
        labels_start = 2 + 2 * row[1]
        return np.concatenate([row[:labels_start], self._renumbered[row[labels_start:]]])


def controlled_order(control: str, count: int, split: str) -> NDArray[np.int64]:
    """Which graph each sentence gets; -1 is the placeholder. A split's shuffle is the same in every run."""
    if control in ("none", "chain"):
        return np.arange(count)
    order = np.full(count, -1)
    if control == "shuffled" and count > 1:
        # One cycle through all sentences, so that none keeps its own graph.
        cycle = np.random.default_rng(zlib.crc32(split.encode())).permutation(count)
        order[cycle] = np.roll(cycle, 1)
    return order


class Anchors:
    """One split's anchors."""

    def __init__(self, folder: DataFolder, split: str) -> None:
        folder.check_anchors(split)
        self._rows = MMapIndexedDataset(str(folder.anchors(split)))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Integers:
        return self._rows[index].numpy()


class Chains:
    """Stands in for graphs (`part` 0) or anchors (`part` 1) under the chain control."""

    def __init__(self, text: LanguagePairDataset, anchoring: Anchoring, part: int) -> None:
        self._sources, self._anchoring, self._part = text.src, anchoring, part

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, index: int) -> Integers:
        return np.array(self._anchoring.chain(self._sources[index].tolist())[self._part])


class GraphPairDataset(BaseWrapperDataset):
    """Adds `net_input["graphs"]` to a text dataset, which alone decides order, filtering and batches."""

    def __init__(
        self, text: LanguagePairDataset, graphs: Any, anchors: Any = None, order: NDArray[np.int64] | None = None
    ) -> None:
        super().__init__(text)
        if len(graphs) != len(text):
            raise UserError(f"There are {len(text):,} sentences but {len(graphs):,} graphs.")
        self.graphs, self._anchors = graphs, anchors
        self._order = np.arange(len(text)) if order is None else order
        self._placeholder = np.array(placeholder_row(len(text.src_dict)))

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = self.dataset.collater(samples)
        if batch:
            # Looked up by id after fairseq has sorted the batch, so the two cannot drift apart.
            batch["net_input"]["graphs"] = self.graphs_of(batch["id"].tolist())
        return batch

    def graphs_of(self, ids: list[int]) -> GraphBatch:
        chosen = self._order[ids].tolist()
        rows = [self.graphs[index] if index >= 0 else self._placeholder for index in chosen]
        # Another sentence's graph has no anchors in this one.
        pairs = zip(ids, chosen, strict=True) if self._anchors is not None else ()
        return GraphBatch(rows, [self._anchors[own] if own == given else NO_ANCHORS for own, given in pairs])

    def num_tokens_vec(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.dataset.num_tokens_vec(indices)
