"""One decoder stack, run on whole targets or a step at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import Tensor, nn

from fairseq_amr.modules.attention import Attend
from fairseq_amr.modules.cache import DecodingState, Keys
from fairseq_amr.modules.layers import Layer, StackShape
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.planning import Planner

# For each layer: how it attends to earlier tokens, and how it attends to the memory.
Attentions = list[tuple[Attend, Attend]]


class DecoderStack(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.shape = shape
        self.planner = Planner(shape.heads)
        self.dropout = nn.Dropout(shape.dropout)
        self.layers: Any = nn.ModuleList(Layer(shape, reads_memory=True) for _ in range(shape.layers))
        self.norm = shape.final_norm()
        self.distance_bias = shape.distance_bias(causal=True)

    def forward(self, embedded: Tensor, attentions: Attentions) -> Tensor:
        """D_out of Eq. 15."""
        x = self.dropout(embedded)
        for layer, (attend_self, attend_memory) in zip(self.layers, attentions, strict=True):
            x = layer(x, attend_self, attend_memory)
        return self.norm(x)

    def teacher_forced(self, target: Packed, memory: Packed) -> Attentions:
        earlier = self.planner(target, target, causal=True).biased_by_distance(self.distance_bias)
        source = self.planner(target, memory)
        return [(earlier.within, partial(source.across, projected)) for projected in self._project(memory)]

    def start(self, state: DecodingState, memory: Packed) -> tuple[Keys, Keys]:
        """What `step` reads."""
        history = state.history(self.shape.layers, partial(self.new_table, memory.values), self.distance_bias)
        tables = [self.new_table(own, len(own)).copy_(own) for own in self._project(memory)]
        return history, state.memory(memory, tables)

    def new_table(self, like: Tensor, rows: int) -> Tensor:
        return like.new_empty(rows, 2 * self.shape.inner)

    def step(self, embedded: Tensor, history: Keys, memory: Keys) -> Tensor:
        layers = range(len(self.layers))
        return self(embedded, [(partial(history.attend, layer), partial(memory.attend, layer)) for layer in layers])

    def _project(self, memory: Packed) -> Iterator[Tensor]:
        return (layer.memory_attention.key_value(memory.values) for layer in self.layers)
