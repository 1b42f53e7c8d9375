"""Dropout whose masks cost nothing on a CPU, where drawing them is slower than the layers they follow."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_amr.errors import UserError

_OFFSETS = 1 << 20


class Dropout(nn.Module):
    """On a CPU a mask is a window, at a random offset, on one long run of independent draws."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        if not 0 <= rate <= 1:
            raise UserError(f"A dropout rate must be between 0 and 1, not {rate}.")
        self.rate = rate
        self.retained = False

    def make_generation_fast_(
        self, name: str, retain_dropout: bool = False, retain_dropout_modules: list[str] | None = None, **_: object
    ) -> None:
        """fairseq's hook for --retain-dropout."""
        self.retained = retain_dropout and (retain_dropout_modules is None or name in retain_dropout_modules)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """`dropout(x)`, plus `residual` in the same pass."""
        if self.rate > 0 and (self.training or self.retained):
            if x.is_cpu:
                offset = int(torch.randint(_OFFSETS, ()))
                draws = _scaled_draws(self.rate, x.dtype, (_OFFSETS + x.numel()).bit_length())
                mask = draws[offset : offset + x.numel()].view(x.shape)
                return x * mask if residual is None else _MaskedSum.apply(residual, x, mask)
            x = nn.functional.dropout(x, self.rate)
        return x if residual is None else residual + x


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
