"""Linear layers. On a CPU they go through oneDNN, which in single precision is up to twice as fast as BLAS."""

import platform
from typing import Any

import torch
from torch import Tensor, nn

HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
# oneDNN also offers bf16 on older processors, by emulating it.
_HAS_BF16 = HAS_ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported() and torch.cpu._is_avx512_bf16_supported()


def suits_onednn(x: Tensor) -> bool:
    if not (HAS_ONEDNN and x.is_cpu):
        return False
    return x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and _HAS_BF16)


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
    if suits_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if relu else "none", [], "")
    y = nn.functional.linear(x, weight, bias)
    return y.relu_() if relu else y


def weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    if x.dtype != torch.float32:
        return gradient.T @ x
    # oneDNN copies a transposed left side, so that should be the narrower one.
    return linear(gradient.T, x.T) if gradient.size(1) <= x.size(1) else linear(x.T, gradient.T).T


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, relu: bool = False, xavier: bool = False) -> None:
        super().__init__(inputs, outputs)
        self.relu = relu
        if xavier:
            nn.init.xavier_uniform_(self.weight)
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        factor, weight, bias = widened(x), widened(self.weight), widened(self.bias)
        product = _OneDnnLinear.apply if suits_onednn(factor) else linear
        return product(factor, weight, bias, self.relu).to(x.dtype)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
        rounded = round_up_rows(x)
        y = linear(rounded, weight, bias, relu)[: len(x)]
        context.save_for_backward(rounded, weight, y if relu else None)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight, rectified = context.saved_tensors
        if rectified is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, rectified, 0)
        rounded = round_up_rows(gradient)
        return linear(rounded, weight.T)[: len(gradient)], weight_gradient(rounded, x), gradient.sum(0), None
