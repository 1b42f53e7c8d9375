"""Attention by whichever kernel suits the device and the size."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fairseq_amr.modules.attention import Attention
from fairseq_amr.modules.packing import HeadLayout
from fairseq_amr.modules.planning import Planner
from fairseq_amr.speed.dropout import FastDropout
from fairseq_amr.speed.linear import suits_onednn, widened
from fairseq_amr.speed.private import runs_as_its_class
lazy from fairseq_amr.speed.cpu import attention

# What one more group costs a CPU in calls, counted in attention scores.
_CPU_GROUP_COST = 6_000
# Beyond this many scores a sequence, keeping them for the backward pass takes too much memory.
_MAX_EXPLICIT_SCORES = 320 * 320
_WORTH_COMPILING = 30_000_000


class FastAttention(Attention):
    def forward(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        # The fused CPU kernel is several times slower on sentences.
        if (query.is_cpu and query.size(2) * key.size(2) <= _MAX_EXPLICIT_SCORES) or not self._has_plain_dropout():
            # Half-precision products are compiled for each new shape, which only large ones repay.
            large = suits_onednn(query) and query.numel() * key.size(2) > _WORTH_COMPILING
            dtype = query.dtype if large else torch.promote_types(query.dtype, torch.float32)
            return super().forward(query.to(dtype), key.to(dtype), value.to(dtype), bias).to(query.dtype)
        repeated = query.repeat(1, 1, bias.size(2), 1) if bias.size(2) > 1 else query
        factors = widened(repeated), widened(key), widened(value), widened(bias.flatten(2, 3).to(query.dtype))
        # Never by cuDNN, which compiles for each new shape: nearly every batch and every step of a search has one.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            rate = self.dropout.p * self.dropout.training
            return nn.functional.scaled_dot_product_attention(*factors, rate).to(query.dtype)

    def over_rows(
        self, query: Tensor, table: Tensor, index: Tensor, lengths: Tensor, bias: Tensor, alike: int = 1
    ) -> Tensor:
        infers_on_cpu = query.is_cpu and not torch.is_grad_enabled() and runs_as_its_class(self)
        suits_kernel = infers_on_cpu and self._has_plain_dropout() and not self.dropout.training
        if suits_kernel and query.dtype in attention.DTYPES:
            return attention.attend_rows(query.contiguous(), table, index, lengths, bias)
        return super().over_rows(query, table, index, lengths, bias, alike)

    def _has_plain_dropout(self) -> bool:
        """A kernel never shows the attention weights to a module."""
        dropout = self.dropout
        return type(dropout) is FastDropout and runs_as_its_class(dropout)


class _GatheringLayout(HeadLayout):
    def take(self, rows: Tensor, index: Tensor, inverse: Tensor, padding: Tensor | None = None) -> Tensor:
        return _MoveRows.apply(rows, index, inverse, padding)


class _MoveRows(torch.autograd.Function):
    """Knowing the inverse makes the backward pass a gather too, not a slow scatter."""

    @staticmethod
    def forward(context: Any, rows: Tensor, index: Tensor, inverse: Tensor, padding: Tensor | None) -> Tensor:
        context.inverse, context.padding = inverse, padding
        return rows.contiguous().index_select(0, index)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = gradient.contiguous().index_select(0, context.inverse)
        if context.padding is not None:
            gradient.index_fill_(0, context.padding, 0)
        return gradient, None, None, None


class FastPlanner(Planner):
    layout = _GatheringLayout

    def group_cost(self, device: torch.device) -> int:
        return _CPU_GROUP_COST if device.type == "cpu" else super().group_cost(device)
