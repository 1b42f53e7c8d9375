"""An exported model: weights in safetensors, beside the files that turn text and graphs into numbers."""

import argparse
import dataclasses
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch

import fairseq_amr.register  # noqa: F401
from fairseq_amr.data.folder import DataFolder, file_fingerprint
from fairseq_amr.data.manifest import FORMAT_VERSION, check_version
from fairseq_amr.data.staging import finish_commit
from fairseq_amr.data.vocabulary import GraphVocabulary
from fairseq_amr.errors import UserError
from fairseq_amr.models.base import PackedModel

from fairseq.data import Dictionary  # isort: skip
from fairseq.models import ARCH_MODEL_REGISTRY, MODEL_DATACLASS_REGISTRY  # isort: skip
from fairseq.models.transformer import TransformerModel  # isort: skip

DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class ModelFolder:
    """It also stands in for a task when fairseq builds the model."""

    data: DataFolder
    arch: str
    config: dict[str, Any]
    graph_control: str

    @classmethod
    def open(cls, root: Path) -> "ModelFolder":
        if not root.is_dir():
            raise UserError(f"{root} is not a model folder. Make one from checkpoints with `fairseq-amr export`.")
        finish_commit(root)
        try:
            stored = json.loads((root / DESCRIPTION).read_text(encoding="utf-8-sig"))
            check_version(stored["format_version"], root)
            for name, expected in stored["files"].items():
                if file_fingerprint([root / Path(name).name]) != expected:
                    raise UserError(f"{root / name} is damaged. Copy or export the model again.")
            data = DataFolder(root, stored["source"], stored["target"])
            return cls(data, stored["arch"], portable_config(stored["arch"], stored["config"]), stored["graph_control"])
        except FileNotFoundError as error:
            raise UserError(f"{error.filename} is missing. Copy or export the model again.") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{root / DESCRIPTION} is damaged. Copy or export the model again.") from None

    def save(self, model: Any) -> None:
        root = self.data.root
        # A shared table is listed once.
        weights = {name: weight.detach().contiguous() for name, weight in model.named_parameters()}
        (root / WEIGHTS).write_bytes(safetensors.torch.save(weights))
        stored = {
            "format_version": FORMAT_VERSION,
            "source": self.data.source,
            "target": self.data.target,
            "graph_format": self.data.manifest.graph_format,
            "graph_control": self.graph_control,
            "arch": self.arch,
            "config": self.config,
            "files": {path.name: file_fingerprint([path]) for path in [root / WEIGHTS, *self.data.definition_files()]},
        }
        (root / DESCRIPTION).write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")

    def load(self) -> Any:
        try:
            model = self.build()
            weights, parameters = safetensors.torch.load_file(self.data.root / WEIGHTS), dict(model.named_parameters())
            if isinstance(model, PackedModel):
                model.upgrade_state_dict(weights)
            if {name: w.shape for name, w in weights.items()} != {name: p.shape for name, p in parameters.items()}:
                raise ValueError
        except (ValueError, TypeError, RuntimeError):
            raise UserError(f"{self.data.root / DESCRIPTION} does not describe the weights beside it.") from None
        for name, parameter in parameters.items():
            parameter.data = weights[name]
        return model.eval()

    def build(self) -> Any:
        """The model, with random weights."""
        kind = MODEL_DATACLASS_REGISTRY.get(self.arch, argparse.Namespace)
        return ARCH_MODEL_REGISTRY[self.arch].build_model(kind(**self.config), self)

    @cached_property
    def source_dictionary(self) -> Dictionary:
        return Dictionary.load(str(self.data.dictionary(self.data.source)))

    @cached_property
    def target_dictionary(self) -> Dictionary:
        return Dictionary.load(str(self.data.dictionary(self.data.target)))

    @property
    def graph_vocabulary(self) -> GraphVocabulary:
        return self.data.vocabulary


def portable_config(arch: str, config: dict[str, Any]) -> dict[str, Any]:
    """The settings that shape the model, and none of the paths and other flags that fairseq stores with them."""
    kind = ARCH_MODEL_REGISTRY.get(arch)
    if kind and issubclass(kind, PackedModel):
        names = {field.name for field in dataclasses.fields(MODEL_DATACLASS_REGISTRY[arch])} - {
            "_name",
            "init_text_from",
        }
        return {name: value for name, value in config.items() if name in names}
    if kind is not TransformerModel:
        raise UserError(f"A model folder holds one of this plugin's models or fairseq's transformer, not '{arch}'.")
    parser = argparse.ArgumentParser()
    kind.add_args(parser)
    names = {action.dest for action in parser._actions} | {"max_source_positions", "max_target_positions"}
    # No other strings: fairseq evaluates some of them as Python.
    return {
        name: value
        for name, value in config.items()
        if name in names and (isinstance(value, int | float) or name == "activation_fn")
    }
