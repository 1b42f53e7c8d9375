"""What a hypothesis may emit next. Our beam search and fairseq's apply the same rules."""

from typing import Protocol

import torch
from torch import Tensor


class Rule(Protocol):
    def acts_at(self, step: int) -> bool:
        """False if `restrict` would do nothing."""

    def restrict(self, log_probs: Tensor, newest: Tensor, step: int) -> None:
        """Set what is forbidden in [rows, V] to minus infinity, given each row's newest token."""

    def reorder(self, parents: Tensor) -> None:
        """Row `i` continues row `parents[i]`. The first call spreads sentences over their beams."""


class LengthLimit:
    """Each sentence has its own limit. fairseq's follows the longest source in the batch."""

    def __init__(self, limits: Tensor, eos: int) -> None:
        self._limits = limits
        self._lowest = int(limits.min())
        self._eos = eos

    def acts_at(self, step: int) -> bool:
        return step >= self._lowest

    def restrict(self, log_probs: Tensor, newest: Tensor, step: int) -> None:
        if self.acts_at(step):
            ending = log_probs[:, self._eos].clone()
            log_probs[self._limits <= step] = -torch.inf
            log_probs[:, self._eos] = ending

    def reorder(self, parents: Tensor) -> None:
        self._limits = self._limits.index_select(0, parents)
