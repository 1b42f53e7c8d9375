"""Embeddings of tokens and of graph nodes."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.segments import segment_sum
from fairseq_amr.modules.transfer import sent_to


def embedding_table(symbols: int, width: int) -> nn.Embedding:
    table = nn.Embedding(symbols, width)
    nn.init.normal_(table.weight, std=width**-0.5)
    return table


POSITIONS = ["sinusoidal", "marian", "learned", "relative"]


class Positions(nn.Module):
    """Scales embeddings by the root of the width, and adds their positions. Relative ones act in attention."""

    sinusoids: Tensor

    def __init__(
        self, length: int, width: int, kind: str = "sinusoidal", scales: bool = True, normalizes: bool = False
    ) -> None:
        super().__init__()
        self.kind, self.scale = kind, math.sqrt(width) if scales else 1
        self.table = embedding_table(length, width) if kind == "learned" else None
        self.norm = nn.LayerNorm(width) if normalizes else None
        # fairseq counts positions from 2, and spaces its rates a little differently.
        first, last_rate = (0, width // 2) if kind == "marian" else (2, width // 2 - 1)
        rates = torch.exp(torch.arange(width // 2) * -(math.log(10_000) / last_rate))
        angles = torch.arange(first, length + first)[:, None] * rates
        self.register_buffer("sinusoids", torch.cat([angles.sin(), angles.cos()], 1), persistent=False)

    def forward(self, embedded: Tensor, positions: Tensor | int) -> Tensor:
        if self.kind == "relative":
            return embedded * self.scale
        added = self.sinusoids[positions] if self.table is None else self.table.weight[positions]
        x = torch.add(added, embedded, alpha=self.scale)
        return x if self.norm is None else self.norm(x)


class NodeEmbedding(nn.Module):
    """A node pools its label's pieces, taken from the source table wherever the text has them too."""

    def __init__(self, graph_symbols: int, width: int) -> None:
        super().__init__()
        self.table = embedding_table(graph_symbols, width)

    def forward(self, graphs: GraphBatch, source_table: nn.Embedding) -> Packed:
        labels, weight = graphs.labels, self.table.weight
        pieces = sent_to(weight.device, labels.values)
        node_of_piece = sent_to(weight.device, np.repeat(np.arange(len(labels.sizes)), labels.sizes))
        own = pieces - source_table.num_embeddings
        embedded = torch.where(
            (own >= 0)[:, None], self.table(own.clamp(min=0)), source_table(pieces.masked_fill(own >= 0, 0))
        )
        sums = segment_sum(embedded, node_of_piece, len(labels.sizes))
        # The root keeps a long name's embedding as large as a short concept's.
        return Packed(sums * sent_to(weight.device, labels.sizes**-0.5).to(weight.dtype)[:, None], graphs.node_counts)
