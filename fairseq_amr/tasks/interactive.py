"""Graphs for fairseq-interactive, which passes on only the tokens of a batch."""

import logging
from collections import deque
from typing import Any

from fairseq.data import LanguagePairDataset

from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.data.dataset import GraphPairDataset
from fairseq_amr.graphs.levi import LeviGraph
from fairseq_amr.graphs.pairing import parse_in_step

logger = logging.getLogger(__name__)


class InteractiveGraphs(GraphPairDataset):
    """Batches are decoded in the order they are made, so their graphs wait here in that order."""

    def __init__(self, text: LanguagePairDataset, graphs: GraphBatch) -> None:
        super().__init__(text, graphs.rows, graphs.anchors or None)
        self._waiting: deque[dict[str, Any]] = deque()

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = super().collater(samples)
        self._waiting.append(batch["net_input"])
        return batch

    def with_graphs(self, sample: dict[str, Any]) -> dict[str, Any]:
        made = self._waiting.popleft()
        assert made["src_tokens"].equal(sample["net_input"]["src_tokens"].cpu())
        return {**sample, "net_input": {**sample["net_input"], "graphs": made["graphs"]}}


def graphs_after_tabs(lines: list[str], graph_format: str) -> list[LeviGraph | None]:
    r"""A line is a sentence, a tab and its graph. In a CoNLL-U tree, `\n` stands for each line end."""
    sentences, _, texts = zip(*(line.partition("\t") for line in lines), strict=True)
    if graph_format == "conllu":
        texts = tuple(text.replace(r"\n", "\n") for text in texts)
    graphs, failures = parse_in_step(list(sentences), [text or None for text in texts], graph_format)
    for index, (sentence, graph) in enumerate(zip(sentences, graphs, strict=True)):
        if sentence and graph is None:
            cause = failures.get(index, "no tab and graph follow it")
            logger.warning("%r is translated without a graph: %s", sentence[:60], cause)
    return graphs
