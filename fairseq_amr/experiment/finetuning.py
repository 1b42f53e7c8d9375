"""The flags that start a system from the model of `prepare --model`."""

from pathlib import Path

import numpy as np
from safetensors import safe_open

from fairseq_amr.errors import UserError
from fairseq_amr.experiment.systems import System
from fairseq_amr.models.model_folder import WEIGHTS, ModelFolder

# Adam's steps do not scale with the weights, and T5's weights are ten times the size of other families'.
_RATE_OVER_WEIGHTS = 0.002


def starting_flags(model: Path, label: str, system: System) -> list[str]:
    folder = ModelFolder.open(model)
    reads_graphs = folder.data.manifest.graph_format != "none"
    if system.arch or (reads_graphs and not system.reads_graphs and system.is_trained):
        raise UserError(f"'{label}' cannot start from {model}. To train it from scratch, pass --recipe small.")
    rate = ["--lr", f"{_RATE_OVER_WEIGHTS * _typical_weight(folder):.1g}"]
    if reads_graphs or not system.reads_graphs:
        return ["--arch", folder.arch, "--finetune-from-model", str(model), *rate]
    dropouts = [f"--{name.replace('_', '-')}={value}" for name, value in folder.config.items() if "dropout" in name]
    return ["--init-text-from", str(model), *rate, *dropouts]


def _typical_weight(folder: ModelFolder) -> float:
    with safe_open(folder.data.path(WEIGHTS), "pt") as weights:
        names = [name for name in weights.keys() if len(weights.get_slice(name).get_shape()) == 2]  # noqa: SIM118
        return float(np.median([weights.get_slice(name)[:64].square().mean().sqrt() for name in names]))
