"""Which nodes of a sentence's graph each word of its translation attended to."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fairseq_amr.errors import UserError
from fairseq_amr.graphs.levi import LeviGraph
from fairseq_amr.models.amr_transformer import AmrTransformer
from fairseq_amr.serving.results import SearchOptions
from fairseq_amr.serving.translator import Translator
from fairseq_amr.text.words import is_unspaced


@dataclass(frozen=True)
class NodeAttention:
    """`weights` is [words, nodes]. A row sums to the share of attention that went to nodes at all."""

    translation: str
    words: list[str]
    weights: NDArray[np.float32]


@torch.no_grad()
def node_attention(translator: Translator, sentence: str, graph: LeviGraph) -> NodeAttention:
    """From the last decoder layer, averaged over heads. An anchored model attends to nodes through their words."""
    model, data = translator.model, translator.folder.data
    if not isinstance(model, AmrTransformer) or not model.encoder.uses_graphs or data.has_tree_targets:
        raise UserError("This needs a Transformer that reads graphs and writes plain text.")
    inputs = translator.inputs([translator.tokens(sentence)], [graph])
    [[best, *_]] = translator.generator(SearchOptions()).generate([model], {"net_input": inputs})
    decoder: Any = model.decoder
    side, captured = "text" if model.encoder.uses_anchors else "graph", []
    with (
        decoder.stacks[side]
        .layers[-1]
        .memory_attention.attention.register_forward_pre_hook(lambda _, arguments: captured.append(arguments))
    ):
        model(inputs["src_tokens"], None, best["tokens"].roll(1)[None].to(inputs["src_tokens"]), inputs["graphs"])
    query, key = (each[0].float().cpu() for each in captured[0][:2])
    pieces = best["tokens"][:-1].tolist()
    weights = (query @ key.mT * query.size(-1) ** -0.5).softmax(-1).mean(0)[-len(pieces) - 1 : -1].numpy()
    if side == "text":
        encoder: Any = model.encoder
        nodes = inputs["graphs"].anchors_of(np.array([weights.shape[1]]), len(encoder.frame[0]))[:, 0]
        weights = weights @ (nodes[:, None] == np.arange(1, len(graph.labels) + 1))
    else:
        weights = weights[:, -len(graph.labels) :]  # an integration puts the nodes last
    symbols = [translator.folder.target_dictionary[piece] for piece in pieces]
    words = _words(symbols, data.codec.join)
    return NodeAttention(
        data.codec.decode(symbols),
        [data.codec.join([symbols[at] for at in word]).strip() for word in words],
        np.array([weights[word].mean(0) for word in words], np.float32).reshape(len(words), len(graph.labels)),
    )


def _words(symbols: list[str], join: Any) -> list[list[int]]:
    """The pieces of each word. In a script without spaces, each piece that spells whole characters stands alone."""
    numbers, count = [], 0
    for at in range(len(symbols)):
        before, after = join(symbols[:at]), join(symbols[: at + 1])
        is_whole = not before.endswith("\ufffd")
        count += is_whole and (len(after.split()) > len(before.split()) or is_unspaced(before[-1:]))
        numbers.append(count)
    return [[at for at, _ in run] for _, run in groupby(enumerate(numbers), key=lambda pair: pair[1])]
