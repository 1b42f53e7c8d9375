"""Choosing and averaging fairseq checkpoints."""

import io
from pathlib import Path

import torch
from torch import Tensor

import fairseq_amr.register  # noqa: F401  (tells the safe loader what checkpoints hold)
from fairseq_amr.data.staging import write_whole
from fairseq_amr.errors import UserError
from fairseq_amr.models.checkpoint import Checkpoint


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
        name: torch.stack([each.state["model"][name] for each in checkpoints]).double().mean(0).float()
        for name in first.state["model"]
    }


def write_average(checkpoints: list[Checkpoint], path: Path) -> None:
    """As a checkpoint for fairseq-generate: the last one's settings, and no optimizer."""
    state = {**checkpoints[-1].state, "model": average_weights(checkpoints)}
    state.pop("last_optimizer_state", None)
    saved = io.BytesIO()
    torch.save(state, saved)
    write_whole(path, saved.getvalue())
