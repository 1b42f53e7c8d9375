"""Dropout whose masks cost nothing on a CPU, where drawing them is slower than the layers they follow."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_amr.modules.attention import Attend
from fairseq_amr.modules.layers import Layer
from fairseq_amr.speed.private import runs_as_its_class

_OFFSETS = 1 << 20


class FastDropout(nn.Dropout):
    """On a CPU a mask is a window, at a random offset, on one long run of independent draws."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        return x * self.mask(x) if x.is_cpu and not self.inplace else super().forward(x)

    def mask(self, x: Tensor) -> Tensor:
        offset = int(torch.randint(_OFFSETS, ()))
        draws = _scaled_draws(self.p, x.dtype, (_OFFSETS + x.numel()).bit_length())
        return draws[offset : offset + x.numel()].view(x.shape)


class FastLayer(Layer):
    """Drops out and adds the residual in one pass."""

    def residual(self, x: Tensor, norm: nn.Module, sublayer: Callable[..., Tensor], *extra: Attend) -> Tensor:
        dropout = self.dropout
        if self.post_norm or not x.is_cpu or type(dropout) is not FastDropout or not runs_as_its_class(dropout):
            return super().residual(x, norm, sublayer, *extra)
        y = sublayer(norm(x), *extra)
        return _MaskedSum.apply(x, y, dropout.mask(y)) if dropout.training and dropout.p else x + y


class _MaskedSum(torch.autograd.Function):
    """`addcmul`, whose own backward pass makes a needless copy of the mask."""

    @staticmethod
    def forward(context: Any, residual: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        context.save_for_backward(mask)
        return torch.addcmul(residual, x, mask)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        return gradient, gradient * context.saved_tensors[0], None


@lru_cache(maxsize=16)
def _scaled_draws(rate: float, dtype: torch.dtype, log_size: int) -> Tensor:
    with torch.inference_mode(False):
        kept = np.random.default_rng(0).random(1 << log_size, dtype=np.float32) >= rate
        return torch.from_numpy(kept).to(dtype) * (1 / (1 - rate) if rate < 1 else 0)
