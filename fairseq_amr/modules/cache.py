"""What a decoder keeps between steps. Nothing here is copied for each beam, or when beams change places."""

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_amr.modules.attention import bias_from
from fairseq_amr.modules.packing import HeadLayout, Packed

_FIRST_CAPACITY = 32


class DecodingState:
    """The rows of a search: `beams` in a row for each sentence.

    Every step writes one key a beam into its sentence's history, where it stays. `ancestry` is the attention
    bias that shows each beam the keys of its own ancestors alone.
    """

    def __init__(self, sentences: int, beams: int, like: Tensor) -> None:
        self.beams = beams
        self.steps = 0
        self.ancestry = like.new_empty(sentences, 1, beams, _FIRST_CAPACITY * beams)
        self._own_key = bias_from(np.eye(beams, dtype=bool), like)
        self._histories: list[History] = []
        self._memories: list[Memory] = []

    def history(self, heads: int, width: int) -> "History":
        self._histories.append(History(self, heads, width))
        return self._histories[-1]

    def memory(self, keys_and_values: list[Tensor], source: Packed, heads: int) -> "Memory":
        self._memories.append(Memory(keys_and_values, source, heads))
        return self._memories[-1]

    def begin_step(self) -> None:
        used = self.steps * self.beams
        if used == self.ancestry.size(-1):
            self.ancestry = torch.cat([self.ancestry, torch.empty_like(self.ancestry)], -1)
            for history in self._histories:
                history.slots = torch.cat([history.slots, torch.empty_like(history.slots)], 3)
        self.ancestry[..., used : used + self.beams] = self._own_key
        self.steps += 1

    def reorder(self, parents: Tensor) -> None:
        """Row `i` continues row `parents[i]`. Beams stay within their sentence; sentences may leave."""
        before = len(self.ancestry)
        self.ancestry = self.ancestry.flatten(0, 2).index_select(0, parents)
        self.ancestry = self.ancestry.view(-1, 1, self.beams, self.ancestry.size(-1))
        kept = parents[:: self.beams] // self.beams
        holes = (kept != torch.arange(len(kept), device=kept.device)).nonzero()[:, 0]
        if len(kept) == before and not len(holes):
            return
        moved, used = kept[holes], self.steps * self.beams

        def compact(tensor: Tensor, length: int | None = None) -> Tensor:
            """Moves only the sentences whose place changes."""
            if len(kept) > before:
                return tensor[kept]
            if len(holes):
                filled = tensor[..., :length, :]
                filled.index_copy_(0, holes, filled.index_select(0, moved))
            return tensor[: len(kept)]

        for history in self._histories:
            history.slots = compact(history.slots, used)
        for memory in self._memories:
            memory.bias = compact(memory.bias)
            memory.layers = [(compact(key), compact(value)) for key, value in memory.layers]


class History:
    """One layer's keys and values for the tokens decoded so far."""

    def __init__(self, state: DecodingState, heads: int, width: int) -> None:
        self._state = state
        sentences, capacity = len(state.ancestry), state.ancestry.size(-1)
        self.slots = state.ancestry.new_empty(sentences, 2, heads, capacity, width // heads)

    def attend(self, projected: Tensor) -> Tensor:
        state, (sentences, _, heads, _, size) = self._state, self.slots.shape
        used = state.steps * state.beams
        new = projected.view(sentences, state.beams, 3, heads, size).permute(0, 2, 3, 1, 4)
        self.slots[:, :, :, used - state.beams : used] = new[:, 1:]
        key, value = self.slots[:, :, :, :used].unbind(1)
        return _attend_beams(new[:, 0], key, value, state.ancestry[..., :used])


class Memory:
    """Every layer's keys and values for an encoder's output, one copy a sentence."""

    def __init__(self, keys_and_values: list[Tensor], source: Packed, heads: int) -> None:
        layout = HeadLayout(source.lengths, [np.arange(len(source.lengths))], heads, source.values.device)
        self.bias = bias_from(layout.real[0][:, None, None], source.values)
        self.layers = [layout.spread(projected, 2)[0] for projected in keys_and_values]

    def attend(self, layer: int, query: Tensor) -> Tensor:
        key, value = self.layers[layer]
        sentences, heads, _, size = key.shape
        return _attend_beams(query.view(sentences, -1, heads, size).transpose(1, 2), key, value, self.bias)


def _attend_beams(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """A sentence's beams are the queries of one attention: [B, H, beams, d] to [B * beams, D]."""
    contexts = nn.functional.scaled_dot_product_attention(query, key, value, bias)
    return contexts.transpose(1, 2).reshape(-1, query.size(1) * query.size(3))
