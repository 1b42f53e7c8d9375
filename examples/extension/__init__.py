"""An extension with a graph encoder, an integration, and a system that uses both. See docs/extending.md."""

import torch
from torch import nn

from fairseq_amr import extend
from fairseq_amr.extend import GraphBatch, Packed, StackShape


@extend.register_graph_encoder("gcn")
class GraphConvolution(nn.Module):
    """In each layer, a node adds what its parents and its children tell it."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(shape.width) for _ in range(shape.layers))
        self.messages = nn.ModuleList(nn.Linear(shape.width, 2 * shape.width) for _ in range(shape.layers))
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, nodes: Packed, graphs: GraphBatch) -> Packed:
        x, (parents, children) = nodes.values, extend.batch_edges(nodes, graphs)
        for norm, message in zip(self.norms, self.messages, strict=True):
            down, up = message(norm(x)).chunk(2, -1)
            heard = torch.zeros_like(x).index_add(0, children, down[parents]).index_add(0, parents, up[children])
            x = x + self.dropout(heard.relu())
        return nodes.with_values(x)


@extend.register_integration("gated")
class GatedIntegration(nn.Module):
    """The graph decoder reads the text, and as much of each node as a gate lets through."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(shape.width)
        self.gate = nn.Linear(shape.width, shape.width)

    def forward(self, text: Packed, graph: Packed) -> Packed:
        nodes = self.norm(graph.values)
        return text.followed_by(graph.with_values(nodes * self.gate(nodes).sigmoid()))


FLAGS = "--graph-network gcn --encoder-integration gated"
extend.register_system("gated", extend.System(FLAGS, control="gated-shuffled"))
extend.register_system("gated-shuffled", extend.System(f"{FLAGS} --graph-control shuffled", is_control=True))
