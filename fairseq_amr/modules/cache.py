"""What a decoder keeps between steps.

Keys and values stay in the row of a table where they were first written. Each hypothesis has a list of the rows
that it may see, so nothing is padded, copied for each beam, or moved when beams change places or sentences end.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from fairseq_amr.modules.attention import Attend
from fairseq_amr.modules.packing import Packed

_FIRST_STEPS = 32


@dataclass
class View:
    """Hypothesis `r` sees the table's rows `index[r, :lengths[r]]`."""

    index: Tensor
    lengths: Tensor


def attend_rows(query: Tensor, table: Tensor, index: Tensor, lengths: Tensor, heads: int) -> Tensor:
    """[R, D] contexts. `table` is [N, 2D] keys and values, and the queries are the first D columns of `query`."""
    rows, width = len(query), table.size(1) // 2
    keys, values = table[index].view(rows, -1, 2, heads, width // heads).permute(2, 0, 3, 1, 4)
    seen = torch.arange(index.size(1), device=index.device) < lengths[:, None]
    query = query[:, :width].reshape(rows, heads, 1, -1)
    return nn.functional.scaled_dot_product_attention(query, keys, values, seen[:, None, None]).reshape(rows, width)


def _best_attend_rows(like: Tensor) -> Callable[..., Tensor]:
    if like.is_cpu and not torch.is_grad_enabled():
        from fairseq_amr.modules import cpu_kernels  # training need not load Numba

        if like.dtype in cpu_kernels.DTYPES:
            return cpu_kernels.attend_rows
    return attend_rows


class DecodingState:
    def __init__(self, sentences: int, beams: int, heads: int, like: Tensor) -> None:
        self.steps = 0
        self._beams, self._heads, self._like = beams, heads, like
        self._attend_rows = _best_attend_rows(like)
        nothing = like.new_zeros(sentences * beams, dtype=torch.long)
        self._ancestors = View(nothing.new_empty(len(nothing), 0), nothing)
        self._views = [self._ancestors]
        self._histories: list[Tensor] = []
        self._newest = slice(0, 0)

    def history(self, width: int) -> Attend:
        """Attention to the tokens decoded so far, for one layer."""
        self._histories.append(self._like.new_empty(_FIRST_STEPS * len(self._ancestors.index), 2 * width))
        return partial(self._attend_to_history, len(self._histories) - 1)

    def memory(self, source: Packed) -> Callable[[Tensor, Tensor], Tensor]:
        """Attention to an encoder's output, given one layer's keys and values for it."""
        rows = source.row_numbers()
        lengths = torch.from_numpy(source.lengths).to(rows.device)
        view = View(rows.repeat_interleave(self._beams, 0), lengths.repeat_interleave(self._beams))
        self._views.append(view)
        return lambda table, query: self._attend_rows(query, table, view.index, view.lengths, self._heads)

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

    def _attend_to_history(self, layer: int, projected: Tensor) -> Tensor:
        table, view = self._histories[layer], self._ancestors
        table[self._newest] = projected[:, projected.size(1) // 3 :]
        return self._attend_rows(projected, table, view.index, view.lengths, self._heads)
