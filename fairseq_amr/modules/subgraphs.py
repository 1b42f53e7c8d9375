"""Attention over the four subgraphs of a Levi graph (Eq. 4, 5 and 7)."""

from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.data.indexed import Integers, ranges
from fairseq_amr.graphs.levi import SPARSE_SUBGRAPHS
from fairseq_amr.modules.attention import AttentionPlan, attend, bias_from
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.segments import segment_softmax, segment_sum

SUBGRAPHS = ("fully connected", *SPARSE_SUBGRAPHS)
# Up to this many nodes, masking a dense score matrix is faster than walking the edges.
MAX_DENSE_NODES = 96


class SubgraphPlan:
    def __init__(self, nodes: Packed, graphs: GraphBatch, heads: int, dropout: float) -> None:
        self._plan = plan = AttentionPlan(nodes, nodes, heads, dropout)
        self._groups: list[_DenseSubgraphs | _SparseSubgraphs] = []
        for members, real, padding_bias in zip(plan.groups, plan.keys.real, plan.biases, strict=True):
            kind = _DenseSubgraphs if real.shape[1] <= MAX_DENSE_NODES else _SparseSubgraphs
            self._groups.append(kind(_neighbours(graphs, members, real.shape[1]), padding_bias, dropout))

    def within(self, projected: Tensor) -> Tensor:
        """[T, 3D] queries, keys and values to [T, 4D]: one context for each subgraph."""
        layout = self._plan.queries
        blocks = zip(self._groups, layout.spread(projected, 3), strict=True)
        return layout.collect([group.attend(*block) for group, block in blocks], len(SUBGRAPHS))


def _neighbours(graphs: GraphBatch, members: Integers, width: int) -> Integers:
    """[4, links] of graph, sparse subgraph, attending node and attended node, self loops included."""
    counts = graphs.edge_counts[members]
    first_edge = np.cumsum(graphs.edge_counts) - graphs.edge_counts
    parent, child = graphs.edges[ranges(first_edge[members], counts)].T
    graph = np.repeat(np.arange(len(members)), counts)
    loop_graph, loop_node = np.divmod(np.arange(len(members) * width), width)
    down, up, loops = (graph, parent, child), (graph, child, parent), (loop_graph, loop_node, loop_node)
    subgraphs = [[loops, *compress([down, up], ways)] for ways in SPARSE_SUBGRAPHS.values()]
    links = [
        np.stack([graph, np.full_like(graph, subgraph), node, neighbour])
        for subgraph, kinds in enumerate(subgraphs)
        for graph, node, neighbour in kinds
    ]
    return np.concatenate(links, axis=1)


class _DenseSubgraphs:
    def __init__(self, links: Integers, padding_bias: Tensor, dropout: float) -> None:
        graphs, width = padding_bias.size(0), padding_bias.size(-1)
        allowed = np.zeros((graphs, len(SPARSE_SUBGRAPHS), width, width), dtype=bool)
        allowed[tuple(links)] = True
        sparse = bias_from(allowed[:, None], padding_bias)
        self._bias = torch.cat([padding_bias.expand(-1, -1, -1, width, -1), sparse], 2)
        self._dropout = dropout

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return attend(query, key, value, self._bias, self._dropout)


class _SparseSubgraphs:
    def __init__(self, links: Integers, padding_bias: Tensor, dropout: float) -> None:
        width = padding_bias.size(-1)
        # A role that leads back to its own parent gives the same link twice.
        shape = (padding_bias.size(0), len(SPARSE_SUBGRAPHS), width, width)
        graph, subgraph, node, neighbour = np.unravel_index(np.unique(np.ravel_multi_index(tuple(links), shape)), shape)
        segment = (graph * len(SPARSE_SUBGRAPHS) + subgraph) * width + node
        indices = torch.from_numpy(np.stack([segment, graph * width + node, graph * width + neighbour]))
        self._segment, self._node, self._neighbour = indices.to(padding_bias.device)
        self._padding_bias = padding_bias
        self._dropout = dropout

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        graphs, heads, width, size = query.shape
        segments = graphs * len(SPARSE_SUBGRAPHS) * width
        q, k, v = (block.transpose(1, 2).flatten(0, 1) for block in (query, key, value))  # [B * N, H, d]
        scores = (q.index_select(0, self._node) * k.index_select(0, self._neighbour)).sum(-1) * size**-0.5
        weights = segment_softmax(scores, self._segment, segments).to(v.dtype)
        weights = nn.functional.dropout(weights, self._dropout)
        sparse = segment_sum(weights[..., None] * v.index_select(0, self._neighbour), self._segment, segments)
        full = attend(query, key, value, self._padding_bias, self._dropout)
        return torch.cat([full, sparse.view(graphs, -1, heads, size).transpose(1, 2)], 2)
