"""Decoding copies of a model, with weights cast and laid out for the processor once."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fairseq_amr.modules.linear import Linear, round_up_rows, rounded_up, suits_onednn, widened

Model = TypeVar("Model", bound=nn.Module)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.bfloat16}

# Below this size, rounding a layer's input costs more than it saves over a product in that type.
_MIN_QUANTIZED_WEIGHTS = {torch.bfloat16: 250_000, torch.float32: 65_000}
# A CPU without bf16 may lack VNNI too. It then sums pairs of products in 16 bits, which 8-bit weights would overflow.
_LARGEST_WEIGHT_CODE = {torch.bfloat16: 127, torch.float32: 63}


def decoding_dtype(precision: str, like: Tensor) -> torch.dtype:
    """bf16 is chosen for speed, so a CPU that lacks it stays in single precision."""
    dtype = DTYPES[precision]
    return widened(like.new_empty(0, dtype=dtype)).dtype if dtype == torch.bfloat16 else dtype


def freeze(model: Model, precision: str, shared: list[object]) -> Model:
    """A copy for inference. It holds the objects in `shared` themselves, and does not follow later updates."""
    dtype = decoding_dtype(precision, next(model.parameters()))
    # deepcopy takes whatever its memo offers in place of an object.
    replacements: dict[int, Any] = {id(item): item for item in shared}
    for module in model.modules():
        if isinstance(module, Linear) and suits_onednn(module.weight.new_empty(0, dtype=dtype)):
            quantize = precision == "int8" and module.weight.numel() >= _MIN_QUANTIZED_WEIGHTS[dtype]
            replacements[id(module)] = (QuantizedLinear if quantize else PackedLinear)(module, dtype)
            continue
        for parameter in module.parameters(recurse=False):
            replacements[id(parameter)] = nn.Parameter(parameter.detach().to(dtype), requires_grad=False)
        for buffer in module.buffers(recurse=False):
            replacements[id(buffer)] = buffer.to(dtype)
    frozen = copy.deepcopy(model, replacements)
    for module in frozen.modules():
        module.training = False
    return frozen


class PackedLinear(nn.Module):
    def __init__(self, layer: Linear, dtype: torch.dtype) -> None:
        from fairseq_amr.modules import cpu_kernels  # training need not load Numba

        super().__init__()
        self._has_few_rows, self._multiply = cpu_kernels.has_few_rows, cpu_kernels.multiply_few_rows
        if dtype == torch.float32:
            self._plain = layer.weight.detach().float().numpy(), layer.bias.detach().float().numpy(), layer.relu
        self._weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach().to(dtype), 320)
        self._bias = layer.bias.detach().to(dtype)
        self._activation = "relu" if layer.relu else "none"

    def forward(self, x: Tensor) -> Tensor:
        if self._has_few_rows(x):
            return self._multiply(x, *self._plain)
        rounded = round_up_rows(x)
        y = torch.ops.mkldnn._linear_pointwise.default(rounded, self._weight, self._bias, self._activation, [], "")
        return y if rounded is x else y[: len(x)]


class QuantizedLinear(nn.Module):
    """Weights have a scale for each output. Inputs have one for each row, so batch-mates do not matter."""

    def __init__(self, layer: Linear, dtype: torch.dtype) -> None:
        from fairseq_amr.modules import cpu_kernels

        super().__init__()
        self._quantize, self._rescale = cpu_kernels.quantize_rows, cpu_kernels.rescale_rows
        self._has_few_rows, self._multiply = cpu_kernels.has_few_rows, cpu_kernels.multiply_few_rows
        weight = layer.weight.detach().float()
        self._scales = weight.abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT_CODE[dtype]
        rounded = (weight / self._scales[:, None]).round().to(torch.int8)
        self._weight = torch.ops.onednn.qlinear_prepack(rounded, [320, layer.in_features])
        if dtype == torch.float32:
            self._plain = rounded.numpy(), torch.zeros(layer.out_features).numpy(), False
        self._zero_points = torch.zeros(layer.out_features, dtype=torch.long)
        self._bias = layer.bias.detach().float()
        self._relu = layer.relu

    def forward(self, x: Tensor) -> Tensor:
        # oneDNN has fast kernels for unsigned input only.
        codes, units = self._quantize(x, rounded_up(len(x)))
        if self._has_few_rows(x):
            y = self._multiply(codes, *self._plain).mul_(self._scales)
        else:
            y = torch.ops.onednn.qlinear_pointwise.default(
                codes, 1.0, 128, self._weight, self._scales, self._zero_points, None, 1.0, 0, x.dtype, "none", [], ""
            )
        self._rescale(y, units, self._bias, self._relu)
        return y[: len(x)]
