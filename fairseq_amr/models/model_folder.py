"""An exported model: weights in safetensors, beside the files that turn text and graphs into numbers."""

import argparse
import dataclasses
import json
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
from fairseq.data import Dictionary
from fairseq.models import ARCH_MODEL_REGISTRY, MODEL_DATACLASS_REGISTRY

from fairseq_amr.data.folder import DataFolder, file_fingerprint
from fairseq_amr.data.manifest import FORMAT_VERSION, check_version
from fairseq_amr.data.staging import latest
from fairseq_amr.data.vocabulary import GraphVocabulary
from fairseq_amr.errors import UserError
from fairseq_amr.models.base import PackedModel
from fairseq_amr.models.settings import NOT_STORED, portable_config
from fairseq_amr.registry import UnknownName

DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"


class _ReadOnlyFolder(DataFolder):
    """Sees an export that was killed while it moved its files as if it had ended, and moves nothing."""

    def path(self, name: str) -> Path:
        return latest(self.root, name)


@dataclass(frozen=True)
class Origin:
    extension: str | None = None  # the name of the --user-dir that it was trained with
    job: str | None = None  # the name of its job's folder, if `experiment` exported it
    imported_from: str | None = None
    licence: str | None = None


def description_of(root: Path) -> dict[str, Any] | None:
    """None unless the folder holds one of our models."""
    try:
        stored = json.loads(latest(root, DESCRIPTION).read_text(encoding="utf-8-sig"))
    except OSError, ValueError:
        return None
    return stored if isinstance(stored, dict) and {"format_version", "arch", "files"} <= stored.keys() else None


@dataclass(frozen=True)
class ModelFolder:
    """It also stands in for a task when fairseq builds the model."""

    data: DataFolder
    arch: str
    config: dict[str, Any]
    graph_control: str
    origin: Origin
    accelerates: bool = True

    @classmethod
    def open(cls, root: Path, accelerates: bool = True) -> ModelFolder:
        if not root.is_dir():
            raise UserError(f"{root} is not a model folder. Make one from checkpoints with `fairseq-amr export`.")
        try:
            stored = json.loads(latest(root, DESCRIPTION).read_text(encoding="utf-8-sig"))
            check_version(stored["format_version"], root)
            for name, expected in stored["files"].items():
                if file_fingerprint([latest(root, Path(name).name)]) != expected:
                    raise UserError(f"{root / name} is damaged. Copy or export the model again.")
            data, origin = _ReadOnlyFolder(root, stored["source"], stored["target"]), Origin(**stored.get("origin", {}))
            return cls(data, stored["arch"], dict(stored["config"]), stored["graph_control"], origin, accelerates)
        except FileNotFoundError as error:
            raise UserError(f"{error.filename} is missing. Copy or export the model again.") from None
        except ValueError, KeyError, TypeError, AttributeError:
            raise UserError(f"{root / DESCRIPTION} is damaged. Copy or export the model again.") from None

    def save(self, model: Any) -> None:
        root = self.data.root
        # A shared table is listed once.
        weights = {name: weight.detach().contiguous() for name, weight in model.named_parameters()}
        try:
            safetensors.torch.save_file(weights, root / WEIGHTS)
        except safetensors.SafetensorError as error:
            raise OSError(f"The weights could not be written: {error}") from None
        shutil.copymode(self.data.manifest_path, root / WEIGHTS)  # the library keeps the file to its owner
        stored = {
            "format_version": FORMAT_VERSION,
            "source": self.data.source,
            "target": self.data.target,
            "graph_format": self.data.manifest.graph_format,
            "graph_control": self.graph_control,
            "arch": self.arch,
            "config": self.config,
            "origin": dataclasses.asdict(self.origin),
            "files": {path.name: file_fingerprint([path]) for path in [root / WEIGHTS, *self.data.definition_files()]},
        }
        (root / DESCRIPTION).write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")

    def load(self) -> Any:
        try:
            model = self.build()
            weights, parameters = safetensors.torch.load_file(self.data.path(WEIGHTS)), dict(model.named_parameters())
            if isinstance(model, PackedModel):
                model.upgrade_state_dict(weights)
            if {name: w.shape for name, w in weights.items()} != {name: p.shape for name, p in parameters.items()}:
                raise ValueError
        except ValueError, TypeError, RuntimeError:
            raise UserError(f"{self.data.root / DESCRIPTION} does not describe the weights beside it.") from None
        for name, parameter in parameters.items():
            parameter.data = weights[name]
        return model.eval()

    def build(self) -> Any:
        """The model, with random weights."""
        try:
            config = portable_config({**self.config, "_name": self.arch})
            if unknown := self.config.keys() - config.keys() - NOT_STORED:
                raise UnknownName(f"The model has a setting '{min(unknown)}', which '{self.arch}' lacks here.")
            kind = MODEL_DATACLASS_REGISTRY.get(self.arch, argparse.Namespace)
            return ARCH_MODEL_REGISTRY[self.arch].build_model(kind(**config), self)
        except UnknownName as error:
            if self.origin.extension is None:
                raise
            raise UserError(
                f"This model needs the extension '{self.origin.extension}'. If you trust that folder, name it with "
                f"--user-dir, or import it in Python. {error}"
            ) from None

    @cached_property
    def source_dictionary(self) -> Dictionary:
        return Dictionary.load(str(self.data.dictionary(self.data.source)))

    @cached_property
    def target_dictionary(self) -> Dictionary:
        return Dictionary.load(str(self.data.dictionary(self.data.target)))

    @property
    def graph_vocabulary(self) -> GraphVocabulary:
        return self.data.vocabulary
