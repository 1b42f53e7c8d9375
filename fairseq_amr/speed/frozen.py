"""Decoding copies of a model, with weights cast and laid out for the processor once."""

import copy
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fairseq_amr.speed import private
from fairseq_amr.speed.linear import FastLinear, RectifyingLinear, round_up_rows, rounded_up, suits_onednn, widened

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


class DecodingCopies:
    """Keeps a model's frozen copy until the model is loaded, cast, or given a hook or another module."""

    def __init__(self, shared: list[object]) -> None:
        self._shared = shared
        self._kept: tuple[object, Any] = None, None

    def of(self, model: Model, precision: str) -> Model:
        key: list[object] = [precision, *((each.data_ptr(), private.version_of(each)) for each in model.parameters())]
        for module in model.modules():
            key += [id(module), type(module), module.training, vars(module).get("forward"), *private.hooks_of(module)]
        # Two threads may each make a copy, but neither can see half of one.
        known, frozen = self._kept
        if known != key:
            self.clear()
            frozen = freeze(model, precision, [self, *self._shared])
            self._kept = key, frozen
        return frozen

    def clear(self) -> None:
        self._kept = None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return DecodingCopies, (self._shared,)


def freeze(model: Model, precision: str, shared: list[object]) -> Model:
    """A copy for inference. It holds the objects in `shared` themselves, and does not follow later updates."""
    dtype = decoding_dtype(precision, next(model.parameters()))
    quantizes = precision == "int8" and private.onednn_int8_linear is not None
    # deepcopy takes whatever its memo offers in place of an object.
    replacements: dict[int, Any] = {id(item): item for item in shared}
    for module in model.modules():
        is_ours = type(module) is FastLinear and private.runs_as_its_class(module)
        if is_ours and isinstance(module, nn.Linear) and suits_onednn(module.weight.new_empty(0, dtype=dtype)):
            quantize = quantizes and module.weight.numel() >= _MIN_QUANTIZED_WEIGHTS[dtype]
            replacements[id(module)] = (QuantizedLinear if quantize else PackedLinear)(module, dtype)
            continue
        replacements.update({id(hook): hook for hook in private.hooks_of(module)})
        for parameter in module.parameters(recurse=False):
            replacements[id(parameter)] = nn.Parameter(parameter.detach().to(dtype), requires_grad=False)
        for buffer in module.buffers(recurse=False):
            replacements[id(buffer)] = buffer.to(dtype) if buffer.is_floating_point() else buffer
    frozen = copy.deepcopy(model, replacements)
    for module in frozen.modules():
        # torch finds these by a slow path, thousands of times in a sentence. Here they never change.
        vars(module).update([*module.named_children(), *module.named_parameters(recurse=False)])
    return frozen


class _FrozenLinear(RectifyingLinear):
    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        from fairseq_amr.speed import cpu_kernels  # training need not load Numba

        super().__init__()
        self.training = False
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self._kernels, self._source, self._dtype = cpu_kernels, layer.weight.detach(), dtype
        self.bias = (torch.zeros(layer.out_features) if layer.bias is None else layer.bias.detach()).to(dtype)

    @cached_property
    def weight(self) -> Tensor:
        """For an extension that reads it."""
        return self._source.to(self._dtype)

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        if x.ndim == 2 and len(x):
            return self._product(x, relu)
        rows = x.reshape(-1, self.in_features)
        y = self._product(rows, relu) if len(rows) else rows.new_empty(0, self.out_features)
        return y.view(*x.shape[:-1], self.out_features)

    def _product(self, x: Tensor, relu: bool) -> Tensor:
        raise NotImplementedError


class PackedLinear(_FrozenLinear):
    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__(layer, dtype)
        if dtype == torch.float32:
            self._plain = self.weight.contiguous().numpy(), self.bias.numpy()
        self._packed = private.onednn_pack(layer.weight.detach().to(dtype), 320)

    def _product(self, x: Tensor, relu: bool) -> Tensor:
        if self._kernels.has_few_rows(x):
            return self._kernels.multiply_few_rows(x, *self._plain, relu)
        rounded = round_up_rows(x)
        y = private.onednn_linear(rounded, self._packed, self.bias, "relu" if relu else "none", [], "")
        return y if rounded is x else y[: len(x)]


class QuantizedLinear(_FrozenLinear):
    """Weights have a scale for each output. Inputs have one for each row, so batch-mates do not matter."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__(layer, dtype)
        weight = layer.weight.detach().float()
        self._scales = weight.abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT_CODE[dtype]
        rounded = (weight / self._scales[:, None]).round().to(torch.int8)
        self._packed = private.onednn_int8_pack(rounded, [320, layer.in_features])
        if dtype == torch.float32:
            self._plain = rounded.numpy(), torch.zeros(layer.out_features).numpy()
        self._zero_points = torch.zeros(layer.out_features, dtype=torch.long)
        self._exact_bias = (self.bias if layer.bias is None else layer.bias.detach()).float()

    def _product(self, x: Tensor, relu: bool) -> Tensor:
        kernels = self._kernels
        # oneDNN has fast kernels for unsigned input only.
        codes, units = kernels.quantize_rows(x, rounded_up(len(x)))
        if kernels.has_few_rows(x):
            y = kernels.multiply_few_rows(codes, *self._plain, False).mul_(self._scales)
        else:
            y = private.onednn_int8_linear(
                codes, 1.0, 128, self._packed, self._scales, self._zero_points, None, 1.0, 0, x.dtype, "none", [], ""
            )
        kernels.rescale_rows(y, units, self._exact_bias, relu)
        return y[: len(x)]
