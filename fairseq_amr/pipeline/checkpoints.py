"""Choosing and averaging fairseq checkpoints."""

import argparse
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import fairseq_amr.register  # noqa: F401  (tells the safe loader what checkpoints hold)
from fairseq_amr.errors import UserError
from fairseq_amr.tasks.identity import STATE_KEY


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        if not path.is_file():
            raise UserError(f"{path} does not exist.")
        try:
            state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except (RuntimeError, pickle.UnpicklingError, EOFError, OSError, ValueError):
            state = None
        if not isinstance(state, dict) or not state.get("cfg") or "model" not in state:
            raise UserError(f"{path} is damaged, or is not a fairseq checkpoint.")
        return cls(path, state)

    @property
    def updates(self) -> int:
        return self.state["optimizer_history"][-1]["num_updates"]

    @property
    def merit(self) -> float | None:
        """Its validation result, signed so that more is better."""
        result = self.state["extra_state"].get("val_loss")
        maximize = self.state["cfg"]["checkpoint"]["maximize_best_checkpoint_metric"]
        return None if result is None else float(result) * (1 if maximize else -1)

    @property
    def model_config(self) -> dict[str, Any]:
        config = self.state["cfg"]["model"]
        return vars(config) if isinstance(config, argparse.Namespace) else dict(config)

    @property
    def identity(self) -> dict[str, Any] | None:
        return self.state.get("task_state", {}).get(STATE_KEY)


def choose_checkpoints(paths: list[Path], last: int | None, best: int | None) -> list[Checkpoint]:
    if not any(path.is_dir() for path in paths) and not (last or best):
        return list(map(Checkpoint.read, paths))
    if len(paths) != 1 or not paths[0].is_dir():
        raise UserError("Name checkpoint files, or one folder with --last N or --best N.")
    # The same state is saved under several names.
    found = list(
        {each.updates: each for each in map(Checkpoint.read, sorted(paths[0].glob("checkpoint*.pt")))}.values()
    )
    count = last or best or 1
    if last:
        found.sort(key=lambda checkpoint: checkpoint.updates)
    else:
        found = [checkpoint for checkpoint in found if checkpoint.merit is not None]
        found.sort(key=lambda checkpoint: (checkpoint.merit, checkpoint.updates))
    if len(found) < count:
        raise UserError(
            f"{paths[0]} holds {len(found)} different {'' if last else 'validated '}checkpoints, not {count}."
        )
    return found[-count:]


def average_weights(checkpoints: list[Checkpoint]) -> dict[str, Tensor]:
    def layout(checkpoint: Checkpoint) -> object:
        heads = checkpoint.model_config.get("encoder_attention_heads")
        return heads, {name: weight.shape for name, weight in checkpoint.state["model"].items()}

    first = checkpoints[0]
    for other in checkpoints[1:]:
        if layout(other) != layout(first):
            raise UserError(f"{other.path} and {first.path} are different architectures, and cannot be averaged.")
    return {
        name: (sum(each.state["model"][name].double() for each in checkpoints) / len(checkpoints)).float()
        for name in first.state["model"]
    }
