"""The output projection and the label-smoothed loss in one pass, a few rows at a time."""

from typing import Any

import torch
from torch import Tensor, nn

from fairseq_amr.speed.linear import FastLinear, linear, round_up_rows, weight_gradient, widened
from fairseq_amr.speed.private import runs_as_its_class

# Logits held at once: small enough for a CPU's cache, large enough to keep a GPU busy.
_CPU_LOGITS = 1 << 21
_GPU_LOGITS = 1 << 26


def can_fuse(output: nn.Module) -> bool:
    return type(output) is FastLinear and output.bias is not None and runs_as_its_class(output)


def smoothed_loss(
    output: nn.Linear, target: Tensor, smoothing: float, count_correct: bool, features: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Summed loss, summed negative log-likelihood and correct words. Smoothing is defined as in fairseq."""
    factors = features, output.weight, output.bias
    wants_gradient = torch.is_grad_enabled() and any(factor.requires_grad for factor in factors)
    return _SmoothedLoss.apply(*map(widened, factors), target, smoothing, count_correct, wants_gradient)


class _SmoothedLoss(torch.autograd.Function):
    """The gradient of the logits is known as soon as they are, so they never need to be kept."""

    @staticmethod
    def forward(
        context: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        target: Tensor,
        smoothing: float,
        count_correct: bool,
        wants_gradient: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        precise = torch.promote_types(features.dtype, torch.float32)
        spread = smoothing / (len(weight) - 1)
        peak = 1 - smoothing - spread
        nll, all_words = features.new_zeros((), dtype=precise), features.new_zeros((), dtype=precise)
        correct = target.new_zeros(())
        feature_gradients = []
        weight_total = torch.zeros_like(weight, dtype=precise) if wants_gradient else None
        bias_total = torch.zeros_like(bias, dtype=precise)
        rows = max(256, 1 << ((_CPU_LOGITS if features.is_cpu else _GPU_LOGITS) // len(weight) >> 1).bit_length())
        for x, wanted in zip(features.split(rows), target[:, None].split(rows), strict=True):
            x = round_up_rows(x)
            log_probs = linear(x, weight, bias)[: len(wanted)].log_softmax(-1, dtype=precise)
            nll -= log_probs.gather(1, wanted).sum()
            all_words -= log_probs.sum()
            if count_correct:
                correct += (log_probs.argmax(-1, keepdim=True) == wanted).sum()
            if weight_total is not None:
                gradient = log_probs.exp_().sub_(spread)
                gradient.scatter_add_(1, wanted, gradient.new_full(wanted.shape, -peak))
                bias_total += gradient.sum(0)
                gradient = round_up_rows(gradient.to(x.dtype))
                feature_gradients.append(linear(gradient, weight.T)[: len(wanted)])
                weight_total += weight_gradient(gradient, x)
        if wants_gradient:
            context.save_for_backward(torch.cat(feature_gradients), weight_total, bias_total)
        context.mark_non_differentiable(nll, correct)
        return peak * nll + spread * all_words, nll, correct

    @staticmethod
    def backward(context: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        dtype = context.saved_tensors[0].dtype
        return *((gradient * scale).to(dtype) for gradient in context.saved_tensors), None, None, None, None
