"""What a decoder keeps between steps. Nothing here is copied for each beam, or when beams change places."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from fairseq_amr.modules.attention import bias_from
from fairseq_amr.modules.packing import HeadLayout, Packed

_FIRST_STEPS = 32


class DecodingState:
    """The rows of a search: `beams` in a row for each sentence.

    A sentence's beams share one pool of slots for their keys and values. `_ancestry` is the attention bias that
    shows each beam the slots of its own ancestors alone. A slot that no beam sees any more is used again.
    """

    def __init__(self, sentences: int, beams: int, heads: int, like: Tensor) -> None:
        self.beams, self.heads, self.steps = beams, heads, 0
        # A CPU's small products are fastest in single precision, and need no compiling for each new shape.
        dtype = torch.promote_types(like.dtype, torch.float32) if like.is_cpu else like.dtype
        self._ancestry = like.new_full((sentences, beams, _FIRST_STEPS * beams), -torch.inf, dtype=dtype)
        self._used = 0
        self._histories: list[History] = []
        self._memories: list[Memory] = []

    def history(self, width: int) -> "History":
        sentences, _, capacity = self._ancestry.shape
        slots = self._ancestry.new_empty(sentences, self.heads, capacity, 2 * width // self.heads)
        self._histories.append(History(self, slots))
        return self._histories[-1]

    def memory(self, keys_and_values: Iterable[Tensor], source: Packed) -> "Memory":
        self._memories.append(Memory(keys_and_values, source, self.heads, like=self._ancestry))
        return self._memories[-1]

    def begin_step(self) -> None:
        """Finds each beam a free slot. Sets `bias`, the slots `opened` now, and the `new_rows` to write to."""
        if self._used + self.beams > self._ancestry.size(-1):
            self._ancestry = torch.cat([self._ancestry, torch.full_like(self._ancestry, -torch.inf)], -1)
            for history in self._histories:
                history.grow(self._used)
        sentences, _, capacity = self._ancestry.shape
        seen = self._ancestry[..., : self._used + self.beams].amax(1)
        free = seen.argsort(dim=1, stable=True)[:, : self.beams]
        self._ancestry.scatter_(2, free[..., None], 0)
        self.opened = slice(self._used, max(self._used, int(free.max()) + 1))
        self._used = self.opened.stop
        self.bias = self._ancestry[..., : self._used].repeat_interleave(self.heads, 0)
        pools = torch.arange(sentences * self.heads, device=free.device).view(sentences, 1, -1)
        self.new_rows = (pools * capacity + free[..., None]).flatten()
        self.steps += 1

    def reorder(self, parents: Tensor) -> None:
        """Row `i` continues row `parents[i]`. Beams stay within their sentence; sentences may leave."""
        before = len(self._ancestry)
        self._ancestry = self._ancestry.flatten(0, 1).index_select(0, parents).unflatten(0, (-1, self.beams))
        kept = parents[:: self.beams] // self.beams
        holes = (kept != torch.arange(len(kept), device=kept.device)).nonzero()[:, 0]
        if len(kept) == before and not len(holes):
            return
        moved = kept[holes]

        def compact(tensor: Tensor, used: int | None = None) -> Tensor:
            """Moves only the sentences whose place changes."""
            if len(kept) > before:
                return tensor[kept]
            if len(holes):
                tensor[holes, :, :used] = tensor[moved, :, :used]
            return tensor[: len(kept)]

        for history in self._histories:
            history.slots = compact(history.slots, self._used)
        for memory in self._memories:
            memory.bias = compact(memory.bias)
            memory.layers = [(compact(keys), compact(values)) for keys, values in memory.layers]


class History:
    """One layer's keys and values for the tokens decoded so far, as [B, H, slots, 2 * d]."""

    def __init__(self, state: DecodingState, slots: Tensor) -> None:
        self._state = state
        self.slots = slots

    def grow(self, used: int) -> None:
        sentences, heads, capacity, size = self.slots.shape
        old, self.slots = self.slots, self.slots.new_empty(sentences, heads, 2 * capacity, size)
        self.slots[:, :, :used] = old[:, :, :used]

    def attend(self, projected: Tensor) -> Tensor:
        state, size = self._state, self.slots.size(-1) // 2
        parts = projected.view(len(projected), 3, state.heads, size)
        new = _contiguous(parts[:, 1:].transpose(1, 2), self.slots.dtype)
        self.slots[:, :, state.opened] = 0  # a masked slot must still hold numbers
        self.slots.view(-1, 2 * size).index_copy_(0, state.new_rows, new.view(-1, 2 * size))
        keys, values = self.slots.flatten(0, 1)[:, : state.bias.size(-1)].chunk(2, -1)
        return _attend_beams(parts[:, 0], keys.mT, values, state.bias)


class Memory:
    """Every layer's keys and values for an encoder's output, one copy a sentence."""

    def __init__(self, keys_and_values: Iterable[Tensor], source: Packed, heads: int, like: Tensor) -> None:
        layout = HeadLayout(source.lengths, [np.arange(len(source.lengths))], heads, like.device)
        self.bias = bias_from(layout.real[0][:, None, None].repeat(heads, 1), like)
        blocks = (layout.spread(projected, 2)[0] for projected in keys_and_values)
        self.layers = [(_contiguous(keys.mT, like.dtype), _contiguous(values, like.dtype)) for keys, values in blocks]

    def attend(self, layer: int, query: Tensor) -> Tensor:
        keys, values = self.layers[layer]
        query = query.view(len(query), keys.size(1), -1)
        return _attend_beams(query, keys.flatten(0, 1), values.flatten(0, 1), self.bias.flatten(0, 1))


def _attend_beams(query: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """A sentence's beams are the queries of one attention. [rows, H, d] to [rows, D]; keys are [B * H, d, S]."""
    rows, heads, size = query.shape
    beams = rows * heads // len(keys)
    queries = _contiguous(query.unflatten(0, (-1, beams)).transpose(1, 2), keys.dtype).view(-1, beams, size)
    contexts = torch.bmm(torch.baddbmm(bias, queries, keys, alpha=size**-0.5).softmax(-1), values)
    return _contiguous(contexts.view(-1, heads, beams, size).transpose(1, 2), query.dtype).view(rows, -1)


def _contiguous(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Cast and laid out in one pass."""
    return x.to(dtype, memory_format=torch.contiguous_format, copy=True)
