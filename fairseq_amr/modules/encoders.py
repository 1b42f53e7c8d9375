"""The text encoder and the Heterogeneous Graph Transformer."""

import torch
from torch import nn

from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.modules.attention import AttentionPlan
from fairseq_amr.modules.dropout import Dropout
from fairseq_amr.modules.layers import Layer, StackShape
from fairseq_amr.modules.linear import Linear
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.subgraphs import SUBGRAPHS, SubgraphPlan


class TextEncoder(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.shape = shape
        self.dropout = Dropout(shape.dropout)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.norm = shape.final_norm()
        self.distance_bias = shape.distance_bias(causal=False)

    def forward(self, words: Packed) -> Packed:
        """E_S of Eq. 3."""
        plan = AttentionPlan(words, words, self.shape.heads, self.shape.attention_dropout * self.training)
        if self.distance_bias:
            plan.add_distance_bias(self.distance_bias)
        x = self.dropout(words.values)
        for layer in self.layers:
            x = layer(x, plan.within)
        return words.with_values(self.norm(x))


class GraphEncoder(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.shape = shape
        self.dropout = Dropout(shape.dropout)
        self.layers = nn.ModuleList(Layer(shape, len(SUBGRAPHS)) for _ in range(shape.layers))
        self.jump_norm = nn.LayerNorm((shape.layers + 1) * shape.width)
        self.jump = Linear((shape.layers + 1) * shape.width, shape.width, xavier=True)

    def forward(self, nodes: Packed, graphs: GraphBatch) -> Packed:
        """E_G of Eq. 8: jumping knowledge over the embedding and every layer."""
        plan = SubgraphPlan(nodes, graphs, self.shape.heads, self.shape.attention_dropout * self.training)
        states = [self.dropout(nodes.values)]
        for layer in self.layers:
            states.append(layer(states[-1], plan.within))
        return nodes.with_values(self.jump(self.jump_norm(torch.cat(states, -1))))
