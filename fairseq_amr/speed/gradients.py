"""fairseq scales, measures and copies one weight at a time. On a GPU, those calls cost more than their work."""

from functools import cache
from typing import Any

import torch
from fairseq.optim import FairseqOptimizer, FP16Optimizer
from torch import Tensor

from fairseq_amr.speed.private import for_each


class _AllGradientsAtOnce:
    params: Any

    def multiply_grads(self, factor: Tensor | float) -> None:
        for_each("mul_", self._gradients(), factor)

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        gradients = self._gradients()
        norm = torch.stack(for_each("norm", gradients, 2, dtype=torch.float32)).norm() if gradients else torch.zeros(())
        if aggregate_norm_fn is not None:
            norm = aggregate_norm_fn(norm)
        if max_norm > 0:
            self.multiply_grads((max_norm / (norm + 1e-6)).clamp_(max=1))
        return norm

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self.params if weight.grad is not None]


class _AllCopiesAtOnce:
    """Between half-precision weights and their full-precision copies, where those are not one flat tensor."""

    fp16_params: Any
    fp32_params: Any
    scaler: Any
    _needs_sync: bool

    def _sync_fp16_grads_to_fp32(self) -> None:
        pairs = self._pairs() if self._needs_sync else []
        if any(half.grad is None or full.grad is None for half, full in pairs):
            return FP16Optimizer._sync_fp16_grads_to_fp32(self)
        for_each("copy_", [full.grad for _, full in pairs], [half.grad for half, _ in pairs])
        self._needs_sync = False
        return None

    def _sync_fp32_params_to_fp16(self) -> None:
        pairs = self._pairs()
        for_each("copy_", [half.data for half, _ in pairs], [full.data for _, full in pairs])

    def zero_grad(self) -> None:
        """Full-precision gradients are written whole after each backward pass, so they need no clearing."""
        for weight in self.fp16_params:
            weight.grad = None
        self._needs_sync = True
        if self.scaler is not None:
            self._multiply_factor = 1 / float(self.scaler.loss_scale)

    def _pairs(self) -> list[tuple[Any, Any]]:
        return [
            (half, full) for half, full in zip(self.fp16_params, self.fp32_params, strict=True) if half.requires_grad
        ]


def batch_gradients(optimizer: Any) -> None:
    """In place. An optimizer with its own way to scale or clip keeps it."""
    kind: Any = type(optimizer)
    if kind is FP16Optimizer and not optimizer.has_flat_params:
        optimizer.__class__ = _mixed(_AllCopiesAtOnce, kind)
        optimizer, kind = optimizer.fp32_optimizer, type(optimizer.fp32_optimizer)
    if all(getattr(kind, name) is getattr(FairseqOptimizer, name) for name in ("multiply_grads", "clip_grad_norm")):
        optimizer.__class__ = _mixed(_AllGradientsAtOnce, kind)


@cache
def _mixed(faster: Any, kind: Any) -> type:
    """Under the old name, which a checkpoint records and resuming checks."""
    return type(kind.__name__, (faster, kind), {})
