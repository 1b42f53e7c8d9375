"""What a decoder keeps between steps.

Keys and values stay in the row of a table where they were first written. Each hypothesis has a list of the rows
that it may see, so nothing is padded, copied for each beam, or moved when beams change places or sentences end.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_amr.modules.attention import Attention
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.transfer import sent_to

_FIRST_STEPS = 64

NewTable = Callable[[int], Tensor]  # from its number of rows
BiasOf = Callable[[Tensor], Tensor] | None


@dataclass
class View:
    """Hypothesis `r` sees the table's rows `index[r, :lengths[r]]`. Runs of `alike` hypotheses see the same."""

    index: Tensor
    lengths: Tensor
    alike: int = 1


@dataclass
class Keys:
    """What one kind of a stack's attention reads: a table of keys and values for each layer.

    A history's tables take each step's keys and values from the row `newest` on. A memory's never change.
    """

    tables: list[Tensor]
    view: View
    bias: Tensor
    newest: int = -1

    def attend(self, layer: int, attention: Attention, projected: Tensor) -> Tensor:
        table, view = self.tables[layer], self.view
        if self.newest >= 0:
            table[self.newest : self.newest + len(projected)] = projected[:, projected.size(1) // 3 :]
        return attention.over_rows(projected, table, view.index, view.lengths, self.bias, view.alike)


class _History(Keys):
    def __init__(self, layers: int, new_table: NewTable, view: View, heads: int, bias_of: BiasOf) -> None:
        super().__init__([new_table(0)] * layers, view, view.index.new_empty(0, heads, dtype=torch.float32))
        self._new_table, self._bias_of, self._far_bias = new_table, bias_of, self.bias

    def make_room(self, written: int, rows: int, steps: int) -> None:
        self.newest = written
        for layer, old in enumerate(self.tables):
            if written + rows > old.size(0):
                self.tables[layer] = self._new_table(max(2 * (written + rows), _FIRST_STEPS * rows))
                self.tables[layer][:written] = old[:written]
        if steps > self._far_bias.size(0):
            distances = torch.arange(1 - max(2 * steps, _FIRST_STEPS), 1, device=self.bias.device)
            no_bias = self.bias.new_zeros(len(distances), self.bias.size(1))
            self._far_bias = no_bias if self._bias_of is None else self._bias_of(distances)
        self.bias = self._far_bias[-steps:]


class DecodingState:
    def __init__(self, sentences: int, beams: int, heads: int, like: Tensor) -> None:
        self.steps = self._written = 0
        self._beams, self._heads, self._like = beams, heads, like
        nothing = like.new_zeros(sentences * beams, dtype=torch.long)
        self._ancestors = View(nothing.new_empty(len(nothing), 0), nothing)
        self._views = [self._ancestors]
        self._histories: list[_History] = []

    def history(self, layers: int, new_table: NewTable, distance_bias: BiasOf) -> Keys:
        """The tokens decoded so far."""
        self._histories.append(_History(layers, new_table, self._ancestors, self._heads, distance_bias))
        return self._histories[-1]

    def memory(self, source: Packed, tables: list[Tensor]) -> Keys:
        """An encoder's output, given each layer's keys and values for it."""
        rows, beams = source.row_numbers(), self._beams
        lengths = sent_to(rows.device, source.lengths)
        self._views.append(View(rows.repeat_interleave(beams, 0), lengths.repeat_interleave(beams), beams))
        no_bias = self._like.new_zeros(rows.size(1), self._heads, dtype=torch.float32)
        return Keys(tables, self._views[-1], no_bias)

    def begin_step(self) -> None:
        ancestors, written, rows = self._ancestors, self._written, self._ancestors.index.size(0)
        self.steps, self._written = self.steps + 1, written + rows
        for history in self._histories:
            history.make_room(written, rows, self.steps)
        own = torch.arange(written, written + rows, device=ancestors.index.device)
        ancestors.index, ancestors.lengths = torch.cat([ancestors.index, own[:, None]], 1), ancestors.lengths + 1

    def reorder(self, parents: Tensor) -> None:
        """Row `i` continues row `parents[i]`, which belongs to the same sentence."""
        for view in self._views:
            view.index, view.lengths = view.index.index_select(0, parents), view.lengths.index_select(0, parents)
