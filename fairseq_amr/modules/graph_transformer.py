"""The Heterogeneous Graph Transformer: attention over the four subgraphs of a Levi graph."""

from functools import cached_property
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.data.indexed import Integers, ranges
from fairseq_amr.graphs.levi import SPARSE_SUBGRAPHS
from fairseq_amr.modules.attention import Attention, projection
from fairseq_amr.modules.layers import Layer, StackShape
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.planning import AttentionPlan, Planner, bias_from

SUBGRAPHS = ("fully connected", *SPARSE_SUBGRAPHS)


class Subgraphs:
    """The subgraphs of a group of graphs that are padded together."""

    def __init__(self, links: Integers, padding_bias: Tensor) -> None:
        self.links, self.padding_bias = links, padding_bias

    def attend(self, attention: Attention, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Eq. 4, 5 and 7: in each subgraph, a node attends to its neighbours alone."""
        return attention(query, key, value, self._masks)

    @cached_property
    def _masks(self) -> Tensor:
        graphs, width = self.padding_bias.size(0), self.padding_bias.size(-1)
        allowed = np.zeros((graphs, len(SPARSE_SUBGRAPHS), width, width), dtype=bool)
        allowed[tuple(self.links)] = True
        sparse = bias_from(allowed[:, None], self.padding_bias)
        return torch.cat([self.padding_bias.expand(-1, -1, -1, width, -1), sparse], 2)


class GraphTransformer(nn.Module):
    subgraphs = Subgraphs

    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.planner = Planner(shape.heads)
        self.dropout = nn.Dropout(shape.dropout)
        self.layers = nn.ModuleList(Layer(shape, len(SUBGRAPHS)) for _ in range(shape.layers))
        self.jump_norm = nn.LayerNorm((shape.layers + 1) * shape.width)
        self.jump = projection((shape.layers + 1) * shape.width, shape.width)

    def forward(self, nodes: Packed, graphs: GraphBatch) -> Packed:
        """E_G of Eq. 8: jumping knowledge over the embedding and every layer."""
        plan: AttentionPlan = self.planner(nodes, nodes)
        groups = [
            self.subgraphs(subgraph_links(graphs, members, bias.size(-1)), bias)
            for members, bias in zip(plan.groups, plan.biases, strict=True)
        ]

        def attend(attention: Attention, projected: Tensor) -> Tensor:
            blocks = zip(groups, plan.queries.spread(projected, 3), strict=True)
            return plan.queries.collect([group.attend(attention, *block) for group, block in blocks], len(SUBGRAPHS))

        states = [self.dropout(nodes.values)]
        for layer in self.layers:
            states.append(layer(states[-1], attend))
        return nodes.with_values(self.jump(self.jump_norm(torch.cat(states, -1))))


def subgraph_links(graphs: GraphBatch, members: Integers, width: int) -> Integers:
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
