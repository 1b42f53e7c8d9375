"""Mends to how fairseq's trainer saves and loads."""

import functools
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, utils
from fairseq.file_io import PathManager
from fairseq.optim import FP16Optimizer
from fairseq.trainer import Trainer

from fairseq_amr.errors import UserError
from fairseq_amr.patching import replaced

RUN_KEY = "fairseq_amr_run"

# Takes the trainer, the checkpoint's path and its contents, and raises if they do not belong together.
ResumeCheck = Callable[[Any, str, dict[str, Any]], None]


def apply(check: ResumeCheck) -> None:
    _check_what_training_starts_from(check)
    _name_each_run()
    _save_the_last_epoch()
    _save_master_weights()
    _save_shared_weights_once()
    _copy_checkpoints_whole()
    _save_checkpoints_once()
    _name_failing_checkpoints()


def _check_what_training_starts_from(check: ResumeCheck) -> None:
    """The trainer starts from scratch if it is given a folder or a wrong name, and never loads the task's state."""
    stock_load = Trainer.load_checkpoint

    @functools.wraps(stock_load)
    def load_checkpoint(self: Any, path: str, *args: Any, **kwargs: Any) -> Any:
        # A script may name the checkpoint that its own first run is yet to write.
        is_to_come = Path(path).parent.resolve() == Path(self.cfg.checkpoint.save_dir).resolve()
        if not PathManager.isfile(path) and (Path(path).is_dir() or not is_to_come):
            fault = "is a folder" if Path(path).is_dir() else "does not exist"
            raise UserError(f"{path} {fault}. Name a checkpoint, or give a model folder to --finetune-from-model.")
        read = checkpoint_utils.load_checkpoint_to_cpu

        def read_and_check(*args: Any, **kwargs: Any) -> Any:
            state = read(*args, **kwargs)
            self.task.load_state_dict(state.get("task_state", {}))
            check(self, path, state)
            return state

        with replaced(checkpoint_utils, "load_checkpoint_to_cpu", read_and_check):
            return stock_load(self, path, *args, **kwargs)

    Trainer.load_checkpoint = load_checkpoint


def _name_each_run() -> None:
    """Trainings that share a folder overwrite only some of each other's checkpoints, and nothing tells them apart."""
    stock_load, stock_save = Trainer.load_checkpoint, Trainer.save_checkpoint

    @functools.wraps(stock_load)
    def load_checkpoint(self: Any, path: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any) -> Any:
        extra_state = stock_load(self, path, reset_optimizer, *args, **kwargs)
        self.run_name = extra_state.get(RUN_KEY) if extra_state and not reset_optimizer else uuid.uuid4().hex
        return extra_state

    @functools.wraps(stock_save)
    def save_checkpoint(self: Any, path: str, extra_state: dict[str, Any]) -> Any:
        return stock_save(self, path, {**extra_state, RUN_KEY: self.run_name})

    Trainer.run_name, Trainer.load_checkpoint, Trainer.save_checkpoint = None, load_checkpoint, save_checkpoint


def _save_the_last_epoch() -> None:
    """When --max-epoch or --stop-min-lr ends a training, fairseq drops the epochs since the last --save-interval."""
    stock_begin, stock_step, stock_batches = Trainer.begin_epoch, Trainer.lr_step, Trainer.get_train_iterator

    def begin_epoch(self: Any, epoch: int) -> None:
        if epoch == self.cfg.optimization.max_epoch:
            self.cfg.checkpoint.save_interval = self.cfg.dataset.validate_interval = 1
        self.has_unsaved_epoch = bool(epoch % self.cfg.checkpoint.save_interval)
        stock_begin(self, epoch)

    def get_train_iterator(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.epoch_batches = stock_batches(self, *args, **kwargs)
        return self.epoch_batches

    def lr_step(self: Any, epoch: int, val_loss: float | None = None) -> float:
        rate = stock_step(self, epoch, val_loss)
        if self.has_unsaved_epoch and rate <= self.cfg.optimization.stop_min_lr:
            checkpoint_utils.save_checkpoint(self.cfg.checkpoint, self, self.epoch_batches, val_loss)
        return rate

    Trainer.has_unsaved_epoch = False
    Trainer.begin_epoch, Trainer.lr_step, Trainer.get_train_iterator = begin_epoch, lr_step, get_train_iterator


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


def _save_shared_weights_once() -> None:
    """Weights are saved in single precision, and a shared table would be widened once for each of its names."""
    stock_move = utils.move_to_cpu

    def move_to_cpu(state: Any) -> Any:
        moved: dict[object, Any] = {}

        def move(tensor: torch.Tensor) -> Any:
            key = tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
            if key not in moved:
                moved[key] = stock_move([tensor])[0]
            return moved[key]

        return utils.apply_to_sample(move, state)

    utils.move_to_cpu = move_to_cpu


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


def _name_failing_checkpoints() -> None:
    stock_load, stock_save = checkpoint_utils.load_checkpoint_to_cpu, checkpoint_utils.torch_persistent_save

    @functools.wraps(stock_load)
    def load(path: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return stock_load(path, *args, **kwargs)
        except FileNotFoundError, PermissionError, MemoryError:
            raise
        except IsADirectoryError as error:
            raise UserError(f"{path} is a folder. Name a .pt file, or use `fairseq-amr translate`.") from error
        except Exception as error:  # unpickling raises whatever the bytes lead to
            raise UserError(f"{path} is damaged, or is not a fairseq checkpoint ({error!r}).") from error

    @functools.wraps(stock_save)
    def save(state: Any, path: str, *args: Any, **kwargs: Any) -> None:
        try:
            stock_save(state, path, *args, **kwargs)
        except (RuntimeError, OSError) as error:
            raise UserError(
                f"{path} could not be written ({error}). Is the disk full? The same command resumes the training."
            ) from error

    checkpoint_utils.load_checkpoint_to_cpu, checkpoint_utils.torch_persistent_save = load, save
