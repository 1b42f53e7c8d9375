"""A model folder as a checkpoint, so that a training can start from it."""

import dataclasses
from pathlib import Path

import torch
from torch import Tensor

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.vocabulary import read_dictionary
from fairseq_amr.errors import UserError
from fairseq_amr.models.checkpoint import STATE_KEY, Checkpoint
from fairseq_amr.models.model_folder import ModelFolder
from fairseq_amr.tasks.identity import identity_of


def read_model(path: Path, data: DataFolder) -> Checkpoint:
    """A checkpoint or a model folder. A folder's tables grow by the symbols that `prepare --model` added."""
    if not path.is_dir():
        return Checkpoint.read(path)
    folder = ModelFolder.open(path)
    reads_graphs = folder.data.manifest.graph_format != "none"
    source, target = (
        _added_symbols(folder.data.dictionary(own), data.dictionary(wanted))
        for own, wanted in ((folder.data.source, data.source), (folder.data.target, data.target))
    )
    if reads_graphs and folder.data.vocabulary.symbols != data.vocabulary.symbols:
        raise UserError(f"{data.root} has another graph dictionary than {path}. Prepare it with --model {path}.")
    weights, grown = folder.load().state_dict(), {}
    for name, weight in weights.items():
        if name.startswith(("encoder.embed_tokens.", "decoder.embed_tokens.", "decoder.output_projection.")):
            # A shared table stays shared.
            if weight.data_ptr() not in grown:
                grown[weight.data_ptr()] = weight, _grown(weight, source if name.startswith("encoder") else target)
            weights[name] = grown[weight.data_ptr()][1]
    identity = {**identity_of(data, reads_graphs), "origin": dataclasses.asdict(folder.origin)}
    config = {"model": {**folder.config, "_name": folder.arch}, "task": {"graph_control": folder.graph_control}}
    history = {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}
    state = {"cfg": config, "model": weights, "task_state": {STATE_KEY: identity}}
    return Checkpoint(path, {**state, "optimizer_history": [history], "extra_state": {}})


def _added_symbols(own: Path, wanted: Path) -> int:
    old, new = read_dictionary(own), read_dictionary(wanted)
    if new[: len(old)] != old:
        raise UserError(f"{wanted} is not the dictionary of {own.parent}. Prepare the data with --model {own.parent}.")
    return len(new) - len(old)


def _grown(weight: Tensor, count: int) -> Tensor:
    """New symbols start near the average one, so they are unlikely outputs and the model translates as it did."""
    if not count:
        return weight
    if weight.ndim == 1:
        return torch.cat([weight, weight.median().expand(count)])
    noise = torch.randn(count, weight.size(1), generator=torch.Generator().manual_seed(0))
    return torch.cat([weight, weight.mean(0) + 0.3 * weight.std(0) * noise])
