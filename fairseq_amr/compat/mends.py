"""Mends to a loaded fairseq. They apply once the plugin is registered, and edit no installed file."""

import functools
import warnings
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.data import data_utils
from fairseq.file_io import PathManager
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from fairseq.optim import FP16Optimizer
from fairseq.trainer import Trainer

from fairseq_amr.compat.hook import replaced
from fairseq_amr.compat.messages import name_failing_checkpoints

_DEAD_ENCODER_WEIGHTS = [
    f"{layer}_{kind}" for layer in ("in_proj", "out_proj", "fc1", "fc2") for kind in ("weight", "bias")
]


def apply() -> None:
    _remove_dead_encoder_weights()
    _restore_task_state_on_resume()
    _save_master_weights()
    _copy_checkpoints_whole()
    _save_checkpoints_once()
    name_failing_checkpoints()
    _recognize_named_validation_sets()
    _quieten_libraries()


def _remove_dead_encoder_weights() -> None:
    """0.12.2 copies each encoder layer's weights for its fast path, and unused weights break torch's DDP."""
    layer = TransformerEncoderLayerBase
    if "_load_from_state_dict" not in vars(layer):
        return
    stock_init = layer.__init__

    @functools.wraps(stock_init)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(self, *args, **kwargs)
        for name in _DEAD_ENCODER_WEIGHTS:
            delattr(self, name)

    def load(self: Any, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in _DEAD_ENCODER_WEIGHTS:
            state.pop(prefix + name, None)
        torch.nn.Module._load_from_state_dict(self, state, prefix, *args)

    layer.__init__ = init
    layer._load_from_state_dict = load


def _restore_task_state_on_resume() -> None:
    """The trainer saves the task's state, which holds our dictionary fingerprints, but never loads it."""
    stock_load = Trainer.load_checkpoint

    @functools.wraps(stock_load)
    def load_checkpoint(self: Any, *args: Any, **kwargs: Any) -> Any:
        read = checkpoint_utils.load_checkpoint_to_cpu

        def read_with_task_state(*args: Any, **kwargs: Any) -> Any:
            state = read(*args, **kwargs)
            self.task.load_state_dict(state.get("task_state", {}))
            return state

        with replaced(checkpoint_utils, "load_checkpoint_to_cpu", read_with_task_state):
            return stock_load(self, *args, **kwargs)

    Trainer.load_checkpoint = load_checkpoint


def _save_master_weights() -> None:
    """Half-precision training updates a full-precision copy, which fairseq rounds away on resuming."""
    stock_save, stock_load = FP16Optimizer.state_dict, FP16Optimizer.load_state_dict

    def state_dict(self: Any) -> dict[str, Any]:
        return {**stock_save(self), "master_weights": [weight.data for weight in self.fp32_optimizer.params]}

    def load_state_dict(self: Any, state: dict[str, Any], optimizer_overrides: Any = None) -> None:
        saved, weights = state.pop("master_weights", []), list(self.fp32_optimizer.params)
        if [each.shape for each in saved] == [each.shape for each in weights]:
            for weight, value in zip(weights, saved, strict=True):
                weight.data.copy_(value)
        stock_load(self, state, optimizer_overrides)

    FP16Optimizer.state_dict, FP16Optimizer.load_state_dict = state_dict, load_state_dict


def _copy_checkpoints_whole() -> None:
    """checkpoint_last.pt is a plain copy, so a kill or a full disk would leave half of it to resume from."""
    stock_copy = PathManager.copy

    def copy(source: str, destination: str, overwrite: bool = False) -> Any:
        if not overwrite or not PathManager.supports_rename(destination):
            return stock_copy(source, destination, overwrite)
        copied = stock_copy(source, f"{destination}.tmp", overwrite)
        PathManager.rename(f"{destination}.tmp", destination)
        return copied

    PathManager.copy = staticmethod(copy)


def _save_checkpoints_once() -> None:
    """After a failed write fairseq tries again in the same open file, and would keep both attempts as one."""
    checkpoint_utils._torch_persistent_save = torch.save


def _recognize_named_validation_sets() -> None:
    """fairseq compares --valid-subset with file names, and so calls `valid1` unused when it is named."""
    stock_find = data_utils._find_extra_valid_paths
    data_utils._find_extra_valid_paths = lambda data: {name.split(".")[0] for name in stock_find(data)}


def _quieten_libraries() -> None:
    for message in (
        r"(?s).*version_base parameter",
        r".*hydra\.experimental",
        r"(?s).*strict flag in the compose API",
        r"(?s).*is validated against ConfigStore schema",
        r"(?s).*Usage of deprecated keyword in package header",
        r".*torch\.cuda\.amp\.autocast",
        r".*'pin_memory' argument is set as true",
    ):
        warnings.filterwarnings("ignore", message=message)
