"""Decoding copies of a model, with weights cast and laid out for the processor once."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fairseq_amr.modules.linear import Linear, round_up_rows, suits_onednn

Model = TypeVar("Model", bound=nn.Module)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.bfloat16}

# Below this size, rounding a layer's input costs more than its faster product saves.
_MIN_QUANTIZED_WEIGHTS = 500_000


def freeze(model: Model, precision: str, shared: list[object]) -> Model:
    """A copy for inference. It holds the objects in `shared` themselves, and does not follow later updates."""
    dtype = DTYPES[precision]
    # deepcopy takes whatever its memo offers in place of an object.
    replacements: dict[int, Any] = {id(item): item for item in shared}
    for module in model.modules():
        if isinstance(module, Linear) and suits_onednn(module.weight.new_empty(0, dtype=dtype)):
            quantize = precision == "int8" and module.weight.numel() >= _MIN_QUANTIZED_WEIGHTS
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
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach().to(dtype), 320)
        self._bias = layer.bias.detach().to(dtype)
        self._activation = "relu" if layer.relu else "none"

    def forward(self, x: Tensor) -> Tensor:
        rounded = round_up_rows(x)
        y = torch.ops.mkldnn._linear_pointwise.default(rounded, self._weight, self._bias, self._activation, [], "")
        return y if rounded is x else y[: len(x)]


class QuantizedLinear(nn.Module):
    """Weights have a scale for each output. Inputs have one for each row, so batch-mates do not matter."""

    def __init__(self, layer: Linear, dtype: torch.dtype) -> None:
        super().__init__()
        weight, units = _quantized(layer.weight.detach().float())
        self._weight = torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), [320, layer.in_features])
        self._scales = units[:, 0]
        self._zero_points = torch.zeros(layer.out_features, dtype=torch.long)
        self._bias = layer.bias.detach().to(dtype)
        self._relu = layer.relu

    def forward(self, x: Tensor) -> Tensor:
        rows = len(x)
        x, units = _quantized(round_up_rows(x))
        # oneDNN has fast kernels for unsigned input only.
        x = x.add_(128).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise.default(
            x, 1.0, 128, self._weight, self._scales, self._zero_points, None, 1.0, 0, self._bias.dtype, "none", [], ""
        )
        torch.addcmul(self._bias, y, units, out=y)
        return (y.relu_() if self._relu else y)[:rows]


def _quantized(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers from -127 to 127, and the size of their unit in each row."""
    units = rows.abs().amax(1, keepdim=True).clamp_(min=1e-8).div_(126.5)
    return (rows / units).round_(), units
