"""Graph encoders. Each is built from a `StackShape`, and maps embedded nodes and their graphs to a state for each."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.modules.attention import projection
from fairseq_amr.modules.graph_transformer import GraphTransformer
from fairseq_amr.modules.layers import StackShape
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.segments import segment_softmax, segment_sum
from fairseq_amr.modules.transfer import sent_to
from fairseq_amr.registry import Registry


def batch_edges(nodes: Packed, graphs: GraphBatch) -> Tensor:
    """[2, E] parents and children, as rows of `nodes`."""
    edges = graphs.edges + np.repeat(nodes.starts, graphs.edge_counts)[:, None]
    return sent_to(nodes.values.device, edges.T.copy())


class GraphAttentionNetwork(nn.Module):
    """As in Nguyen et al. (2021): each node attends to itself and its neighbours, with additive scores."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        width, layers, heads = shape.width, shape.layers, shape.heads
        self.values = nn.ModuleList(projection(width, width) for _ in range(layers))
        self.scores = nn.Parameter(torch.randn(layers, 2, heads, width // heads) * width**-0.5)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, nodes: Packed, graphs: GraphBatch) -> Packed:
        x, edges = nodes.values, batch_edges(nodes, graphs)
        loops = torch.arange(len(x), device=x.device).expand(2, -1)
        node, neighbour = torch.cat([edges, edges.flip(0), loops], 1)
        for project, directions in zip(self.values, self.scores, strict=True):
            values = project(x).unflatten(1, directions.shape[1:])
            own, other = (values * directions[:, None]).sum(-1)
            scores = nn.functional.leaky_relu(own.index_select(0, node) + other.index_select(0, neighbour), 0.2)
            weights = segment_softmax(scores, node, len(x)).to(x.dtype)
            gathered = segment_sum(weights[..., None] * values.index_select(0, neighbour), node, len(x))
            x = x + self.dropout(nn.functional.elu(gathered.flatten(1)))
        return nodes.with_values(x)


class GraphRecurrentNetwork(nn.Module):
    """As in Song et al. (2019): every node takes LSTM steps, fed the summed states of its parents and children."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        width, self.steps = shape.width, shape.layers
        self.from_labels = nn.Linear(3 * width, 4 * width)
        self.from_states = nn.Linear(2 * width, 4 * width)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, nodes: Packed, graphs: GraphBatch) -> Packed:
        x, edges = nodes.values, batch_edges(nodes, graphs)

        def around(values: Tensor) -> Tensor:
            sums = [
                segment_sum(values.index_select(0, sender), receiver, len(x))
                for sender, receiver in (edges, edges.flip(0))
            ]
            return torch.cat(sums, 1)

        labels = self.from_labels(torch.cat([x, around(x)], 1))
        state, cell = x, torch.zeros_like(x)
        for _ in range(self.steps):
            gates, update = (labels + self.from_states(around(state))).split(3 * x.size(1), 1)
            take, forget, show = gates.sigmoid().chunk(3, 1)
            cell = forget * cell + take * update.tanh()
            state = show * cell.tanh()
        return nodes.with_values(x + self.dropout(state))


GRAPH_ENCODERS: Registry[Callable[[StackShape], nn.Module]] = Registry(
    "graph encoder", {"hgt": GraphTransformer, "gat": GraphAttentionNetwork, "grn": GraphRecurrentNetwork}
)
