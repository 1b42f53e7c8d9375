"""Linear layers. On a CPU they go through oneDNN, which in single precision is up to twice as fast as BLAS."""

from typing import Any

import torch
from torch import Tensor, nn

from fairseq_amr.modules.layers import FeedForward
from fairseq_amr.speed import private


def suits_onednn(x: Tensor) -> bool:
    if private.onednn_linear is None or not x.is_cpu:
        return False
    return x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and private.HAS_BF16)


def widened(x: Tensor) -> Tensor:
    """As a factor of a product. Without instructions for half precision, single precision is ten times as fast."""
    return x.float() if x.is_cpu and x.itemsize == 2 and not suits_onednn(x) else x


def rounded_up(rows: int) -> int:
    """oneDNN spends milliseconds compiling for each new shape, so row counts come in 8 steps to a doubling."""
    return rows + -rows % (1 << max(rows.bit_length() - 4, 0))


def round_up_rows(x: Tensor) -> Tensor:
    missing = rounded_up(x.size(0)) - x.size(0)
    return torch.cat([x, x.new_zeros(missing, x.size(1))]) if missing and suits_onednn(x) else x


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """[T, in] to [T, out]."""
    if suits_onednn(x) and len(x):
        return private.onednn_linear(x, weight, bias, "relu" if relu else "none", [], "")
    y = nn.functional.linear(x, weight, bias)
    return y.relu_() if relu else y


def weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    if x.dtype != torch.float32:
        return gradient.T @ x
    # oneDNN copies a transposed left side, so that should be the narrower one.
    return linear(gradient.T, x.T) if gradient.size(1) <= x.size(1) else linear(x.T, gradient.T).T


class RectifyingLinear(nn.Module):
    """A linear layer that can also apply a ReLU, as `forward(x, relu=True)`."""


class FastLinear(nn.Linear, RectifyingLinear):
    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        if torch.is_autocast_enabled(x.device.type):  # which then chooses the output's precision
            return super().forward(x).relu_() if relu else super().forward(x)
        if x.ndim != 2:
            return self.forward(x.reshape(-1, x.size(-1)), relu).view(*x.shape[:-1], self.out_features)
        factor, weight, bias = widened(x), widened(self.weight), None if self.bias is None else widened(self.bias)
        product = _OneDnnLinear.apply if suits_onednn(factor) and len(x) else linear
        return product(factor, weight, bias, relu).to(x.dtype)


class FastFeedForward(FeedForward):
    def forward(self, x: Tensor) -> Tensor:
        expand, activation = self.expand, self.activation
        fuses = isinstance(expand, RectifyingLinear) and type(activation) is nn.ReLU and self.gate is None
        if fuses and private.runs_as_its_class(expand) and private.runs_as_its_class(activation):
            return self.output(self.dropout(expand(x, relu=True)))
        return super().forward(x)


class _Widening(nn.RNNBase):
    """Runs a recurrent layer over a packed sequence in single precision, where half precision would be slow."""

    def forward(self, steps: Any, *state: Any) -> Any:
        if state or not isinstance(steps, nn.utils.rnn.PackedSequence) or widened(steps.data) is steps.data:
            return super().forward(steps, *state)
        weights = {name: widened(weight) for name, weight in self.named_parameters()}
        outputs, last = torch.func.functional_call(self, weights, (steps.float(),))
        return outputs.to(steps.data.dtype), last


class FastGru(_Widening, nn.GRU):
    pass


class FastLstm(_Widening, nn.LSTM):
    pass


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        rounded = round_up_rows(x)
        # Detached, since autograd would not let a caller write to a view that was made in here.
        y = linear(rounded, weight, bias, relu)[: len(x)].detach()
        context.save_for_backward(rounded, weight, y if relu else None)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        x, weight, rectified = context.saved_tensors
        if rectified is not None:
            gradient = private.relu_gradient(gradient, rectified)
        rounded = round_up_rows(gradient)
        of_bias = gradient.sum(0) if context.needs_input_grad[2] else None
        return linear(rounded, weight.T)[: len(gradient)], weight_gradient(rounded, x), of_bias, None
