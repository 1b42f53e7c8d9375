"""A fairseq checkpoint, read with torch's safe loader."""

import argparse
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fairseq_amr.errors import UserError

STATE_KEY = "fairseq_amr"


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
