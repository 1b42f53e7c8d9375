"""Makes a process believe that it has two GPUs. Tensors stay on the CPU, and refuse what CUDA's would refuse.

It reaches the branches that only a GPU takes, and finds tensors left on the wrong device. It runs no CUDA kernel.
"""

import sys
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_PROPERTIES = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
_MAY_MIX = {"copy_", "_pack_padded_sequence", "lstm", "gru", "_has_compatible_shallow_copy_type", "__set__"}
_WAITS = {"cpu", "item", "tolist", "nonzero", "unique", "__bool__", "__int__", "__float__", "__index__", "__format__"}
WAIT_WARNING = "called a synchronizing CUDA operation"
_ANSWERS = {
    "is_available": True,
    "device_count": 2,
    "get_device_capability": (9, 0),
    "get_device_properties": SimpleNamespace(name="pretend", major=9, minor=0, total_memory=2**30),
    **dict.fromkeys(["_lazy_init", "current_device", "set_device", "manual_seed", "manual_seed_all", "empty_cache"], 0),
    **dict.fromkeys(["get_rng_state", "set_rng_state", "max_memory_allocated", "reset_peak_memory_stats"], 0),
    **dict.fromkeys(["synchronize", "is_current_stream_capturing"], False),
}


def switch_on(reports_waits=False):
    """With `reports_waits`, it speaks as `torch.cuda.set_sync_debug_mode` makes a real one speak."""
    for name, answer in _ANSWERS.items():
        setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    torch.nn.RNNBase.flatten_parameters = lambda _: None
    torch.accelerator.is_available = lambda: False  # a CUDA build of torch would ask the driver for pinned memory
    _ResultsFollowInputs().__enter__()
    _CudaRules(reports_waits).__enter__()


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_gpu", False)


def _placed(tree, on_gpu=True):
    with torch._C.DisableTorchFunction():
        for tensor in _tensors(tree):
            tensor.untyped_storage().on_gpu = on_gpu
    return tree


class _ResultsFollowInputs(TorchDispatchMode):
    """Below autograd, so that gradients are placed too."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if any(map(_on_gpu, _tensors((args, kwargs)))) and not operation._schema.is_mutable:
            assert "dnn" not in operation.namespace, f"{operation} runs on a CPU only"
            _placed(result[0] if "_pack_padded" in str(operation) else result)  # its batch sizes stay behind
        return result


def _waits(name, args, kwargs):
    if name in ("__getitem__", "__setitem__"):
        masks = [each for each in _tensors(args[1]) if each.dtype == torch.bool or not _on_gpu(each)]
        return _on_gpu(args[0]) and bool(masks)
    if name in ("to", "cuda") and not _on_gpu(args[0]) and not kwargs.get("non_blocking"):
        places = [
            each.device if isinstance(each, torch.Tensor) else each for each in (*args[1:2], kwargs.get("device"))
        ]
        return name == "cuda" or any(map(_on_gpu, _tensors(args[1:]))) or any("cuda" in str(each) for each in places)
    if name in ("tensor", "new_tensor"):
        return "cuda" in str(kwargs.get("device")) or any(map(_on_gpu, _tensors(args[:1])))
    return name in _WAITS and _on_gpu(args[0])


class _CudaRules(TorchFunctionMode):
    def __init__(self, reports_waits):
        super().__init__()
        self._reports_waits = reports_waits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            asked = getattr(function.__self__, "__name__", "")
            return _PROPERTIES[asked] if asked in _PROPERTIES and _on_gpu(args[0]) else function(*args)
        if self._reports_waits and _waits(name, args, kwargs):
            print(WAIT_WARNING, name, sys._getframe(1), file=sys.stderr)
        if name == "backward":
            with self:  # torch would leave the mode, and our own backward functions would go unchecked
                seed = _placed(torch.ones_like(args[0]))
                return torch.autograd.graph._engine_run_backward(args, (seed,), False, False, (), True, True)
        if name == "pin_memory":
            return args[0].clone()
        if name in ("cuda", "cpu"):
            return self._moved(args[0], name)
        if name in ("to", "type_as") and len(args) > 1 and not isinstance(args[1], torch.dtype):
            is_tensor = isinstance(args[1], torch.Tensor)
            place = ("cuda" if _on_gpu(args[1]) else "cpu") if is_tensor else args[1]
            return self._moved(function(args[0], args[1] if is_tensor else "cpu", *args[2:]), place)
        if name != "_parse_to" and kwargs.get("device") is not None:
            kwargs.pop("non_blocking", None)
            return self._moved(function(*args, **{**kwargs, "device": "cpu"}), kwargs["device"])
        self._check(name, _tensors((args, kwargs)))
        result = function(*args, **kwargs)
        return _placed(result) if name.startswith(("new", "__deepcopy__")) and _on_gpu(args[0]) else result

    def _moved(self, tensor, place):
        to_gpu = str(place) != "cpu"
        return tensor if _on_gpu(tensor) == to_gpu else _placed(tensor.clone(), to_gpu)

    def _check(self, name, tensors):
        if not any(map(_on_gpu, tensors)) or name in _MAY_MIX:
            return
        assert name not in ("numpy", "__array__"), "a GPU's tensor has no array"
        if name in ("__getitem__", "__setitem__"):
            assert _on_gpu(tensors[0]) or not any(_on_gpu(each) and each.ndim for each in tensors), "two devices"
        else:
            takes_scalars = not name.startswith(("cat", "stack", "_fused"))
            assert all(_on_gpu(each) or (takes_scalars and not each.ndim) for each in tensors), f"two devices in {name}"
