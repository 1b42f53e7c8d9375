"""Decoding copies of a model, with weights cast and laid out for the processor once."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fairseq_amr.modules.linear import HAS_ONEDNN, Linear

Model = TypeVar("Model", bound=nn.Module)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.bfloat16}


def freeze(model: Model, precision: str, shared: list[object]) -> Model:
    """A copy for inference. It holds the objects in `shared` themselves, and does not follow later updates."""
    dtype = DTYPES[precision]
    # deepcopy takes whatever its memo offers in place of an object.
    replacements: dict[int, Any] = {id(item): item for item in shared}
    for module in model.modules():
        if isinstance(module, Linear) and HAS_ONEDNN and module.weight.is_cpu and dtype != torch.float16:
            replacements[id(module)] = PackedLinear(module, dtype)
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
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, self._activation, [], "")
