"""Decoding copies of a model, with weights cast and laid out for the processor once."""

import copy
from functools import cached_property, partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from fairseq_amr.modules.attention import CrossAttention, SelfAttention
from fairseq_amr.modules.decoder import DecoderStack
from fairseq_amr.modules.locality import DistanceBias, RelativeBias
from fairseq_amr.speed import private
from fairseq_amr.speed.attention import FastAttention, FastPlanner
from fairseq_amr.speed.dropout import FastDropout, FastLayer
from fairseq_amr.speed.linear import FastFeedForward, FastLinear, RectifyingLinear, round_up_rows, suits_onednn, widened
lazy from fairseq_amr.speed.cpu.choice import best_continuations
lazy from fairseq_amr.speed.cpu.products import Panels
lazy from fairseq_amr.speed.cpu.recording import RecordedStack
lazy from fairseq_amr.speed.cpu.tiles import SUITS_THIS_CPU

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.bfloat16}
_ROWS_WORTH_HALVING = 50

# A stack that is made of these alone does nothing that its recording would miss.
_RECORDABLE = {
    *(DecoderStack, FastLayer, FastFeedForward, SelfAttention, CrossAttention, FastAttention, FastDropout, FastPlanner),
    *(DistanceBias, RelativeBias, nn.ModuleList, nn.Embedding, nn.LayerNorm, nn.RMSNorm),
    *(nn.Identity, nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh),
}


def decoding_dtype(precision: str, like: Tensor) -> torch.dtype:
    """bf16 is chosen for speed, so a CPU that lacks it stays in single precision. So do int8's sums on a CPU."""
    dtype = torch.float32 if precision == "int8" and like.is_cpu else DTYPES[precision]
    return widened(like.new_empty(0, dtype=dtype)).dtype if dtype == torch.bfloat16 else dtype


def precision_for(precision: str, rows: int, like: Tensor) -> str:
    """A CPU records no step in half precision, so with few hypotheses fp32 is up to three times as fast."""
    is_slower = like.is_cpu and rows < _ROWS_WORTH_HALVING and decoding_dtype(precision, like) != torch.float32
    return "fp32" if is_slower else precision


class DecodingCopies:
    """Keeps a model's frozen copies until the model is loaded, cast, or given a hook or another module."""

    def __init__(self, shared: list[object]) -> None:
        self._shared = shared
        self._kept: tuple[object, dict[str, Any]] = None, {}

    def of[Model: nn.Module](self, model: Model, precision: str) -> Model:
        state = private.state_of(model)
        # Two threads may each make a copy, but neither can see half of one.
        known, copies = self._kept
        if known != state:
            copies = {}
            self._kept = state, copies
        if precision not in copies:
            copies[precision] = freeze(model, precision, [self, *self._shared])
        return copies[precision]

    def clear(self) -> None:
        self._kept = None, {}

    def __reduce__(self) -> tuple[Any, ...]:
        return DecodingCopies, (self._shared,)


def freeze[Model: nn.Module](model: Model, precision: str, shared: list[object]) -> Model:
    """A copy for inference. It holds the objects in `shared` themselves, and does not follow later updates."""
    dtype = decoding_dtype(precision, next(model.parameters()))
    # deepcopy takes whatever its memo offers in place of an object.
    replacements: dict[int, Any] = {id(item): item for item in shared}
    for module in model.modules():
        is_ours = type(module) is FastLinear and private.runs_as_its_class(module)
        if is_ours and (layer := _frozen_linear(module, dtype, precision == "int8")):
            replacements[id(module)] = layer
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
    for module in frozen.modules():
        if type(module) is DecoderStack and len(module.layers) and all(map(_is_recordable, module.modules())):
            module.__class__ = RecordedStack
            RecordedStack.record(cast(RecordedStack, module), halves_keys=precision == "int8")
    return frozen


def _is_recordable(module: nn.Module) -> bool:
    is_known = type(module) in _RECORDABLE or type(module) is PanelLinear
    return is_known and private.runs_as_its_class(module) and not module.training


def _frozen_linear(layer: Any, dtype: torch.dtype, quantizes: bool) -> nn.Module | None:
    if dtype == torch.float32 and layer.weight.is_cpu:
        return PanelLinear(layer, quantizes) if SUITS_THIS_CPU else None
    return HalvedLinear(layer) if suits_onednn(layer.weight.new_empty(0, dtype=dtype)) else None


class _FrozenLinear(RectifyingLinear):
    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.training = False
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self._source, self._dtype = layer.weight.detach(), dtype
        self.bias = (torch.zeros(layer.out_features) if layer.bias is None else layer.bias.detach()).to(dtype)

    @cached_property
    def weight(self) -> Tensor:
        """For an extension that reads it."""
        return self._source.to(self._dtype)

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        if x.ndim == 2 and x.size(0):
            return self._product(x, relu)
        rows = x.reshape(-1, self.in_features)
        y = self._product(rows, relu) if len(rows) else rows.new_empty(0, self.out_features)
        return y.view(*x.shape[:-1], self.out_features)

    def _product(self, x: Tensor, relu: bool) -> Tensor:
        raise NotImplementedError


class HalvedLinear(_FrozenLinear):
    """In bf16, through oneDNN."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer, torch.bfloat16)
        self._packed = private.onednn_pack(layer.weight.detach().bfloat16(), 320)

    def _product(self, x: Tensor, relu: bool) -> Tensor:
        rounded = round_up_rows(x)
        y = private.onednn_linear(rounded, self._packed, self.bias, "relu" if relu else "none", [], "")
        return y if rounded is x else y[: len(x)]


class PanelLinear(_FrozenLinear):
    """In float32 or int8, through our own kernel, which a recorded step can call too."""

    def __init__(self, layer: nn.Linear, quantizes: bool) -> None:
        super().__init__(layer, torch.float32)
        self.panels = Panels(layer.weight, layer.bias, quantizes)
        self.best_continuations = partial(best_continuations, self.panels)

    def forward(self, x: Any, relu: bool = False) -> Tensor:
        return super().forward(x, relu) if isinstance(x, Tensor) else x.multiplied(self.panels, relu)

    def _product(self, x: Tensor, relu: bool) -> Tensor:
        return self.panels.multiply(x, relu)
