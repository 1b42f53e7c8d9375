"""The sparse subgraphs of large graphs, as lists of edges."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fairseq_amr.graphs.levi import SPARSE_SUBGRAPHS
from fairseq_amr.modules.attention import Attention
from fairseq_amr.modules.graph_transformer import GraphTransformer, Subgraphs
from fairseq_amr.modules.segments import segment_softmax, segment_sum
from fairseq_amr.modules.transfer import sent_to
from fairseq_amr.speed.attention import FastAttention
from fairseq_amr.speed.private import runs_as_its_class

# Up to this many nodes, masking a dense score matrix is faster than walking the edges.
MAX_DENSE_NODES = 96


class _EdgeLists(Subgraphs):
    def attend(self, attention: Attention, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        graphs, heads, width, size = query.shape
        if width <= MAX_DENSE_NODES or type(attention) is not FastAttention or not runs_as_its_class(attention):
            return super().attend(attention, query, key, value)
        (segment, node, neighbour), segments = self._edges, graphs * len(SPARSE_SUBGRAPHS) * width
        q, k, v = (block.transpose(1, 2).flatten(0, 1) for block in (query, key, value))  # [B * N, H, d]
        scores = (q.index_select(0, node) * k.index_select(0, neighbour)).sum(-1) * size**-0.5
        weights = attention.dropout(segment_softmax(scores, segment, segments).to(v.dtype))
        sparse = segment_sum(weights[..., None] * v.index_select(0, neighbour), segment, segments)
        full = attention(query, key, value, self.padding_bias)
        return torch.cat([full, sparse.view(graphs, -1, heads, size).transpose(1, 2)], 2)

    @cached_property
    def _edges(self) -> Tensor:
        width = self.padding_bias.size(-1)
        # A role that leads back to its own parent gives the same link twice.
        shape = (self.padding_bias.size(0), len(SPARSE_SUBGRAPHS), width, width)
        distinct = np.unique(np.ravel_multi_index(tuple(self.links), shape))
        graph, subgraph, node, neighbour = np.unravel_index(distinct, shape)
        segment = (graph * len(SPARSE_SUBGRAPHS) + subgraph) * width + node
        indices = np.stack([segment, graph * width + node, graph * width + neighbour])
        return sent_to(self.padding_bias.device, indices)


class FastGraphTransformer(GraphTransformer):
    subgraphs = _EdgeLists
