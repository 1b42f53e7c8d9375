"""The conditional GRU: two GRU transitions, with additive attention to each memory between them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.planning import bias_from


@dataclass(frozen=True)
class PaddedMemory:
    values: Tensor  # [B, S, M], in single precision
    keys: Tensor  # [B, 1, S, A]
    bias: Tensor  # [B, 1, S]

    def select(self, sentences: Tensor) -> PaddedMemory:
        return PaddedMemory(self.values[sentences], self.keys[sentences], self.bias[sentences])


class AdditiveAttention(nn.Module):
    """Bahdanau et al. (2015)."""

    def __init__(self, memory_width: int, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(memory_width, width)
        self.query = nn.Linear(width, width)
        self.direction = nn.Parameter(torch.randn(width) * width**-0.5)
        self.softmax = nn.Softmax(-1)

    def prepare(self, memory: Packed) -> PaddedMemory:
        real = memory.real
        keys = memory.with_values(self.key(memory.values)).to_padded()
        return PaddedMemory(memory.to_padded().float(), keys[:, None], bias_from(real[:, None], memory.values))

    def forward(self, state: Tensor, memory: PaddedMemory) -> Tensor:
        """`state` has the same number of rows for each sentence."""
        query = self.query(state).view(len(memory.keys), -1, 1, state.size(1))
        scores = ((memory.keys + query).tanh_() * self.direction).sum(-1)
        return (self.softmax(scores + memory.bias).float() @ memory.values).flatten(0, 1).to(state.dtype)


class ConditionalGru(nn.Module):
    def __init__(self, embedding_width: int, width: int, memory_widths: list[int]) -> None:
        super().__init__()
        self.initial = nn.Linear(memory_widths[0], width)
        self.from_word = nn.Linear(embedding_width, 3 * width)
        self.first = nn.Linear(width, 3 * width)
        self.attentions: Any = nn.ModuleList(AdditiveAttention(memory, width) for memory in memory_widths)
        self.from_context = nn.Linear(sum(memory_widths), 3 * width)
        self.second = nn.Linear(width, 3 * width)

    def begin(self, memories: list[Packed]) -> tuple[Tensor, list[PaddedMemory]]:
        """The first state comes from the mean of the text's annotations."""
        padded = [attention.prepare(memory) for attention, memory in zip(self.attentions, memories, strict=True)]
        lengths = torch.from_numpy(memories[0].lengths).to(padded[0].values)
        return self.initial((padded[0].values.sum(1) / lengths[:, None]).to(memories[0].values.dtype)).tanh(), padded

    def forward(self, word_gates: Tensor, state: Tensor, memories: list[PaddedMemory]) -> tuple[Tensor, Tensor]:
        """One step, from `from_word` of the previous word, to the new state and the contexts."""
        state = _gru(word_gates, self.first(state), state)
        context = torch.cat(
            [attend(state, memory) for attend, memory in zip(self.attentions, memories, strict=True)], 1
        )
        return _gru(self.from_context(context), self.second(state), state), context


def _gru(from_input: Tensor, from_state: Tensor, state: Tensor) -> Tensor:
    (input_gates, input_new), (state_gates, state_new) = (
        x.split(2 * state.size(1), 1) for x in (from_input, from_state)
    )
    reset, keep = (input_gates + state_gates).sigmoid().chunk(2, 1)
    return torch.lerp(torch.addcmul(input_new, reset, state_new).tanh(), state, keep)
