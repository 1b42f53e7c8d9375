"""Choosing and averaging fairseq checkpoints."""

import io
import math
from pathlib import Path

import torch
from torch import Tensor

import fairseq_amr.register  # noqa: F401  (tells the safe loader what checkpoints hold)
from fairseq_amr.data.staging import write_whole
from fairseq_amr.errors import UserError
from fairseq_amr.models.checkpoint import Checkpoint
from fairseq_amr.models.settings import first_difference

CHECKPOINT_NAMES = "checkpoint*.pt"
_AVERAGED = "averaged_from"


def choose_checkpoints(paths: list[Path], last: int | None, best: int | None) -> list[Checkpoint]:
    if not any(path.is_dir() for path in paths) and not (last or best):
        return list(map(Checkpoint.read, paths))
    if len(paths) != 1 or not paths[0].is_dir():
        raise UserError("Name checkpoint files, or one folder with --last N or --best N.")
    found = _newest_run(paths[0])
    count = last or best or 1
    if last:
        found.sort(key=lambda checkpoint: checkpoint.updates)
    else:
        found = [checkpoint for checkpoint in found if checkpoint.merit is not None]
        found.sort(key=lambda checkpoint: (checkpoint.merit, checkpoint.updates))
    if len(found) < count:
        kind = "different" if last else "different validated"
        raise UserError(f"{paths[0]} holds {len(found)} {kind} checkpoints of its newest run, not {count}.")
    return found[-count:]


def _newest_run(folder: Path) -> list[Checkpoint]:
    """An earlier training in the same folder may have left checkpoints, and with more updates."""
    # An average that was saved here is not a state of the training.
    found = [
        each for each in map(Checkpoint.read, sorted(folder.glob(CHECKPOINT_NAMES))) if _AVERAGED not in each.state
    ]
    if not found:
        return []
    newest = max(found, key=lambda each: (each.path.name == "checkpoint_last.pt", each.path.stat().st_mtime_ns))
    # Without checkpoint_last.pt, copying may have changed the files' order in time.
    last_update = newest.updates if newest.path.name == "checkpoint_last.pt" else math.inf
    own = [each for each in found if each.run == newest.run and each.updates <= last_update]
    # The same state is saved under several names.
    return list({each.updates: each for each in own}.values())


def average_weights(checkpoints: list[Checkpoint]) -> dict[str, Tensor]:
    def layout(checkpoint: Checkpoint) -> object:
        return {name: weight.shape for name, weight in checkpoint.state["model"].items()}

    first = checkpoints[0]
    for other in checkpoints[1:]:
        if layout(other) != layout(first) or first_difference(first.model_config, other.model_config):
            raise UserError(f"{other.path} and {first.path} are different architectures, and cannot be averaged.")
    if len(checkpoints) == 1:
        return {name: weight.float() for name, weight in first.state["model"].items()}
    return {
        name: torch.stack([each.state["model"][name] for each in checkpoints]).double().mean(0).float()
        for name in first.state["model"]
    }


def write_average(checkpoints: list[Checkpoint], path: Path) -> None:
    """As a checkpoint for fairseq-generate: the last one's settings, and no optimizer."""
    state = {**checkpoints[-1].state, "model": average_weights(checkpoints), _AVERAGED: len(checkpoints)}
    state.pop("last_optimizer_state", None)
    saved = io.BytesIO()
    torch.save(state, saved)
    write_whole(path, saved.getvalue())
