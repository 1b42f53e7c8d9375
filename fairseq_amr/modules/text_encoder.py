"""The sentence's encoder."""

from collections.abc import Callable

from torch import nn

from fairseq_amr.modules.layers import Layer, StackShape
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.planning import AttentionPlan, Planner

# From a batch's plan to the plan of each layer, by its number.
LayerBias = Callable[[AttentionPlan], Callable[[int], AttentionPlan]]


class TextEncoder(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.planner = Planner(shape.heads)
        self.dropout = nn.Dropout(shape.dropout)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.norm = shape.final_norm()
        self.distance_bias = shape.distance_bias(causal=False)

    def forward(self, words: Packed, bias: LayerBias | None = None) -> Packed:
        """E_S of Eq. 3."""
        plan = self.planner(words, words).biased_by_distance(self.distance_bias)
        plan_of = bias(plan) if bias else lambda _: plan
        x = self.dropout(words.values)
        for number, layer in enumerate(self.layers):
            x = layer(x, plan_of(number).within)
        return words.with_values(self.norm(x))
