"""A fairseq checkpoint, read with torch's safe loader."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fairseq_amr.compat.checkpoints import RUN_KEY
from fairseq_amr.errors import UserError
from fairseq_amr.models.settings import as_dict, flat_model_config

STATE_KEY = "fairseq_amr"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        if not path.is_file():
            raise UserError(f"{path} does not exist.")
        try:
            state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except RuntimeError, pickle.UnpicklingError, EOFError, OSError, ValueError:
            state = None
        if not isinstance(state, dict) or not (state.get("cfg") or state.get("args")) or "model" not in state:
            raise UserError(f"{path} is damaged, or is not a fairseq checkpoint.")
        return cls(path, state)

    @property
    def updates(self) -> int:
        return self.state["optimizer_history"][-1].get("num_updates", 0)

    @property
    def run(self) -> str | None:
        """The same for a training and its resumptions."""
        return self.state["extra_state"].get(RUN_KEY)

    @property
    def merit(self) -> float | None:
        """Its validation result, signed so that more is better."""
        result = self.state["extra_state"].get("val_loss")
        maximize = self.settings("checkpoint").get("maximize_best_checkpoint_metric")
        return None if result is None else float(result) * (1 if maximize else -1)

    def settings(self, group: str) -> dict[str, Any]:
        """Before Hydra, fairseq saved all groups of settings as one, under `args`."""
        return as_dict(self.state.get("args") or self.state["cfg"].get(group) or {})

    @property
    def model_config(self) -> dict[str, Any]:
        return flat_model_config(self.settings("model"))

    @property
    def identity(self) -> dict[str, Any] | None:
        return self.state.get("task_state", {}).get(STATE_KEY)
