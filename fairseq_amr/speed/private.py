"""The one place that reaches into torch's private names. What this torch lacks is None, and a plain path runs."""

import platform
from collections.abc import Callable, Sequence
from functools import reduce
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

_IS_X86 = platform.machine() in ("x86_64", "AMD64")
_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_hook_tables = itemgetter(*_HOOK_TABLES)


def _find(path: str) -> Any:
    try:
        return reduce(getattr, path.split("."), torch)
    except AttributeError, RuntimeError:
        return None


def _onednn(*paths: str) -> list[Any]:
    """All of these or none, since they work together."""
    found = [_find(path) if _IS_X86 and torch.backends.mkldnn.is_available() else None for path in paths]
    return found if all(each is not None for each in found) else [None] * len(paths)


onednn_linear, onednn_pack = _onednn("ops.mkldnn._linear_pointwise.default", "ops.mkldnn._reorder_linear_weight")
# oneDNN also offers bf16 on older processors, by emulating it.
HAS_BF16 = all(
    check is not None and check()
    for check in _onednn("ops.mkldnn._is_mkldnn_bf16_supported", "cpu._is_avx512_bf16_supported")
)
fused_adamw = _find("_fused_adamw_")
_threshold_backward = _find("ops.aten.threshold_backward")


def relu_gradient(gradient: Tensor, rectified: Tensor) -> Tensor:
    return gradient * (rectified > 0) if _threshold_backward is None else _threshold_backward(gradient, rectified, 0)


def for_each(method: str, tensors: Sequence[Tensor], *args: Any, **options: Any) -> Any:
    """A method of each tensor, in one kernel launch. An argument that is a list has an item for each."""
    if tensors and (fused := _find(f"_foreach_{method}")) is not None:
        return fused(tensors, *args, **options)
    own = [
        [each[number] if isinstance(each, list | tuple) else each for each in args] for number in range(len(tensors))
    ]
    return [getattr(tensor, method)(*its, **options) for tensor, its in zip(tensors, own, strict=True)]


def hook_tables(module: nn.Module) -> list[dict[int, Callable[..., Any]]]:
    return [vars(module)[table] for table in _HOOK_TABLES if table in vars(module)]


def hooks_of(module: nn.Module) -> list[Callable[..., Any]]:
    return [] if runs_as_its_class(module) else [hook for table in hook_tables(module) for hook in table.values()]


def runs_as_its_class(module: nn.Module) -> bool:
    """False with a hook or a `forward` of its own, and also where this torch keeps its hooks elsewhere."""
    own = vars(module)
    try:
        return "forward" not in own and not any(_hook_tables(own))
    except KeyError:
        return False


def version_of(weight: Tensor) -> object:
    """Changes when the weight is written to."""
    is_counted = not weight.is_inference() and hasattr(weight, "_version")
    return weight._version if is_counted else float(weight.detach().sum())


def state_of(model: nn.Module) -> list[object]:
    """Changes with any weight, module, hook or mode. torch's own walks over a model take three times as long."""
    state: list[object] = []
    modules = [model]
    for module in modules:
        own = vars(module)
        modules += (
            [each for each in own["_modules"].values() if each is not None] if "_modules" in own else module.children()
        )
        state += id(module), type(module), module.training, own.get("forward"), *hooks_of(module)
        for weight in own["_parameters"].values() if "_parameters" in own else module.parameters(recurse=False):
            state += () if weight is None else (weight.data_ptr(), version_of(weight))
    return state
