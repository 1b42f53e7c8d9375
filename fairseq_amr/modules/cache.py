"""What a decoder keeps between steps.

Keys and values stay in the row of a table where they were first written. Each hypothesis has a list of the rows
that it may see, so nothing is padded, copied for each beam, or moved when beams change places or sentences end.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from torch import Tensor

from fairseq_amr.modules.attention import Attend, Attention
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.transfer import sent_to

_FIRST_STEPS = 32


@dataclass
class View:
    """Hypothesis `r` sees the table's rows `index[r, :lengths[r]]`."""

    index: Tensor
    lengths: Tensor


class DecodingState:
    def __init__(self, sentences: int, beams: int, heads: int, like: Tensor) -> None:
        self.steps = 0
        self._beams, self._heads, self._like = beams, heads, like
        nothing = like.new_zeros(sentences * beams, dtype=torch.long)
        self._ancestors = View(nothing.new_empty(len(nothing), 0), nothing)
        self._views = [self._ancestors]
        self._histories: list[Tensor] = []
        self._newest = slice(0, 0)

    def histories(self, layers: int, width: int, distance_bias: Callable[[Tensor], Tensor] | None) -> list[Attend]:
        """Attention to the tokens decoded so far, for each layer of a stack."""

        @lru_cache(maxsize=1)
        def bias_after(steps: int) -> Tensor:
            if distance_bias is None:
                return self._no_bias(steps)
            return distance_bias(torch.arange(1 - steps, 1, device=self._like.device))

        first, rows = len(self._histories), _FIRST_STEPS * len(self._ancestors.index)
        self._histories += [self._like.new_empty(rows, 2 * width) for _ in range(layers)]
        return [partial(self._attend_to_history, first + layer, bias_after) for layer in range(layers)]

    def memory(self, source: Packed) -> Callable[[Tensor, Attention, Tensor], Tensor]:
        """Attention to an encoder's output, given one layer's keys and values for it."""
        rows = source.row_numbers()
        lengths = sent_to(rows.device, source.lengths)
        view = View(rows.repeat_interleave(self._beams, 0), lengths.repeat_interleave(self._beams))
        self._views.append(view)
        bias = self._no_bias(rows.size(1))

        def attend(table: Tensor, attention: Attention, query: Tensor) -> Tensor:
            return attention.over_rows(query, table, view.index, view.lengths, bias, self._beams)

        return attend

    def begin_step(self) -> None:
        ancestors, written = self._ancestors, self._newest.stop
        self._newest = slice(written, written + len(ancestors.index))
        if self._histories and self._newest.stop > len(self._histories[0]):
            for layer, old in enumerate(self._histories):
                self._histories[layer] = old.new_empty(2 * self._newest.stop, old.size(1))
                self._histories[layer][:written] = old[:written]
        own = torch.arange(written, self._newest.stop, device=ancestors.index.device)
        ancestors.index, ancestors.lengths = torch.cat([ancestors.index, own[:, None]], 1), ancestors.lengths + 1
        self.steps += 1

    def reorder(self, parents: Tensor) -> None:
        """Row `i` continues row `parents[i]`."""
        for view in self._views:
            view.index, view.lengths = view.index.index_select(0, parents), view.lengths.index_select(0, parents)

    def _no_bias(self, positions: int) -> Tensor:
        return self._like.new_zeros(positions, self._heads, dtype=torch.float32)

    def _attend_to_history(
        self, layer: int, bias_after: Callable[[int], Tensor], attention: Attention, projected: Tensor
    ) -> Tensor:
        table, view = self._histories[layer], self._ancestors
        table[self._newest] = projected[:, projected.size(1) // 3 :]
        return attention.over_rows(projected, table, view.index, view.lengths, bias_after(self.steps))
