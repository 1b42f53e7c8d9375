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
    output: nn.Linear, target: Tensor, smoothing: float, consistency: float, count_correct: bool, features: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Summed loss, summed negative log-likelihood and correct words, as `criterions/label_smoothed.py` defines them.

    With `consistency`, `features` holds two passes over the target, one after the other.
    """
    factors = [features.view(-1, len(target), features.size(1)), output.weight, output.bias]
    if torch.is_autocast_enabled(features.device.type):
        factors = [factor.to(torch.get_autocast_dtype(features.device.type)) for factor in factors]
    wants_gradient = torch.is_grad_enabled() and any(factor.requires_grad for factor in factors)
    return _SmoothedLoss.apply(*map(widened, factors), target, smoothing, consistency, count_correct, wants_gradient)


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
        consistency: float,
        count_correct: bool,
        wants_gradient: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        passes, precise = len(features), torch.promote_types(features.dtype, torch.float32)
        spread = smoothing / (len(weight) - 1)
        peak = 1 - smoothing - spread
        nll, all_words, divergence = (features.new_zeros((), dtype=precise) for _ in range(3))
        correct = target.new_zeros(())
        feature_gradients = []
        weight_total = torch.zeros_like(weight, dtype=precise) if wants_gradient else None
        bias_total = torch.zeros_like(bias, dtype=precise)
        rows = max(256, 1 << ((_CPU_LOGITS if features.is_cpu else _GPU_LOGITS) // len(weight) >> 1).bit_length())
        for part, words in zip(features.split(rows // passes, 1), target.split(rows // passes), strict=True):
            x, wanted = round_up_rows(part.flatten(0, 1)), words.repeat(passes)[:, None]
            log_probs = linear(x, weight, bias)[: len(wanted)].log_softmax(-1, dtype=precise)
            nll -= log_probs.gather(1, wanted).sum()
            all_words -= log_probs.sum()
            if count_correct:
                correct += (log_probs[: len(words)].argmax(-1) == words).sum()
            if passes > 1:
                divergence += _pull_together(log_probs[: len(words)], log_probs[len(words) :], consistency)
            if weight_total is not None:
                gradient = (log_probs if passes > 1 else log_probs.exp_()).sub_(spread)
                gradient.scatter_add_(1, wanted, gradient.new_full(wanted.shape, -peak))
                bias_total += gradient.sum(0)
                gradient = round_up_rows(gradient.to(x.dtype))
                feature_gradients.append(linear(gradient, weight.T)[: len(wanted)].view(part.shape))
                weight_total += weight_gradient(gradient, x)
        if wants_gradient:
            context.save_for_backward(torch.cat(feature_gradients, 1), weight_total, bias_total)
        loss, nll = (peak * nll + spread * all_words + consistency * divergence) / passes, nll / passes
        context.mark_non_differentiable(nll, correct)
        return loss, nll, correct

    @staticmethod
    def backward(context: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        of_features = context.saved_tensors[0]
        scale = scale / len(of_features)
        return *((gradient * scale).to(of_features.dtype) for gradient in context.saved_tensors), *[None] * 5


def _pull_together(first: Tensor, second: Tensor, weight: float) -> Tensor:
    """The divergence of two passes' log-probabilities, summed both ways.

    Each is overwritten with its probabilities, plus `weight` times the divergence's gradient at its logits.
    """
    gap = first - second
    p, q = first.exp_(), second.exp_()
    p_gap, q_gap = p * gap, gap.mul_(q)
    forth, back = p_gap.sum(1, keepdim=True), -q_gap.sum(1, keepdim=True)
    p_gap.sub_(q)
    q_gap.add_(p)
    p.mul_(1 + weight * (1 - forth)).add_(p_gap, alpha=weight)
    q.mul_(1 + weight * (1 - back)).sub_(q_gap, alpha=weight)
    return (forth + back).sum()
