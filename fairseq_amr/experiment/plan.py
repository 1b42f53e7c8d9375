"""From systems, seeds and flags to jobs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import fairseq_amr.register  # noqa: F401
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import RowReader
from fairseq_amr.data.vocabulary import fingerprint
from fairseq_amr.errors import UserError
from fairseq_amr.experiment.finetuning import starting_flags
from fairseq_amr.experiment.identity import code_fingerprint, data_fingerprint, starting_weights
from fairseq_amr.experiment.job import Job
from fairseq_amr.experiment.systems import FINETUNE, SYSTEMS, Recipe, System
from fairseq_amr.models.base import PackedModel
from fairseq_amr.models.model_folder import description_of
from fairseq_amr.models.settings import flat_model_config, portable_config
from fairseq_amr.modules.integration import ANCHORED
from fairseq_amr.text.lines import read_lines

from fairseq import options, tasks  # isort: skip
from fairseq.dataclass.utils import convert_namespace_to_omegaconf  # isort: skip
from fairseq.models import ARCH_MODEL_REGISTRY  # isort: skip

_SCORED_SPLITS = ("valid", "test")


@dataclass(frozen=True)
class Plan:
    """A system is a name, or `NAME@DATA` to train it on one of `other_data`."""

    data: DataFolder
    other_data: dict[str, DataFolder]
    output: Path
    systems: list[str]
    seeds: list[int]
    recipe: Recipe
    preset: str
    extra_flags: list[str]
    decoding_flags: list[str]
    user_dir: Path | None = None
    base_model: Path | None = None

    def jobs(self) -> list[Job]:
        """Seed by seed, so that adding seeds leaves the earlier jobs their numbers."""
        for data in (self.data, *self.other_data.values()):
            self._check_references(data)
        decoding = self._parsed(self.data, self.decoding_flags, training=False)
        settings = [(label, *self._settings(label, decoding)) for label in self.systems]
        return [
            Job(
                label,
                seed,
                data,
                self.output / f"{label}.seed{seed}.{key}",
                flags,
                self.decoding_flags,
                self.recipe,
                system,
                self._plugin,
                self.base_model,
            )
            for seed in self.seeds
            for label, system, data, flags, key in settings
            if system.is_trained or seed == self.seeds[0]
        ]

    @property
    def _plugin(self) -> list[str]:
        return ["--user-dir", str(self.user_dir or "fairseq_amr")]

    @property
    def _position_limit(self) -> int | None:
        config = (description_of(self.base_model) or {}).get("config", {}) if self.base_model else {}
        own = sum(len(config.get(part, "").split()) for part in ("source_prefix", "source_suffix", "target_prefix"))
        return config["position_limit"] - own if config.get("position_limit") else None

    def _check_references(self, folder: DataFolder) -> None:
        for split in _SCORED_SPLITS:
            references = folder.raw(split, folder.target)
            if not references.exists():
                raise UserError(
                    f"{folder.root} needs a '{split}' split with references, made by `fairseq-amr prepare`."
                )
            if references.read_bytes() != self.data.raw(split, self.data.target).read_bytes():
                raise UserError(
                    f"{folder.root} and {self.data.root} have different '{split}' sets, and cannot be compared."
                )

    def _settings(self, label: str, decoding: Any) -> tuple[System, DataFolder, list[str], str]:
        """The last is a hash of all that the result depends on."""
        name, _, where = label.partition("@")
        if where and where not in self.other_data:
            raise UserError(f"'{label}' needs --data {where}=DIR.")
        system, data = SYSTEMS[name], self.other_data[where] if where else self.data
        if (system.reads_graphs or name == "text-matched") and data.manifest.graph_format == "none":
            raise UserError(f"'{label}' needs graphs, and {data.root} has none. Name text-only systems with --systems.")
        # The main folder's, so that all train alike.
        pairs = sum(len(RowReader(self.data.text(split, self.data.source))) for split in self.data.training_splits())
        can_swap = all(
            each.has_anchors and not each.has_tree_targets for each in (self.data, *self.other_data.values())
        )
        recipe = self.recipe.flags_for(pairs, system.is_recurrent, can_swap)
        if not system.is_trained and not self.base_model:
            raise UserError(f"'{label}' needs a folder made with `prepare --model`, and the recipe '{FINETUNE}'.")
        start = starting_flags(self.base_model, label, system) if self.base_model else []
        flags = [
            "--arch",
            system.arch or self.preset,
            *recipe,
            *start,
            "--ignore-unused-valid-subsets",
            *self.extra_flags,
        ]
        if name == "text-matched":
            flags += self._widening_flags(data, flags)
        # A model that is only continued keeps its own decoders.
        flags += [] if name == "text" and self.base_model else system.flags.split()
        config = self._parsed(data, flags, training=True)
        model = flat_model_config(config.model)
        _check_lengths(data, config, decoding, self._position_limit)
        for split in ("train", *_SCORED_SPLITS) if model.get("encoder_integration") == ANCHORED else ():
            data.check_anchors(split)
        resolved = portable_config(model) if issubclass(ARCH_MODEL_REGISTRY[model["_name"]], PackedModel) else {}
        key = [data_fingerprint(data), flags, self.decoding_flags, self.recipe.averaged, self.recipe.by_validation]
        key += [resolved, starting_weights(config), code_fingerprint(self.user_dir)]
        return system, data, flags, fingerprint(key)[:8]

    def _parsed(self, data: DataFolder, flags: list[str], training: bool) -> Any:
        """fairseq's reading of a command line."""
        parser = options.get_training_parser() if training else options.get_generation_parser()
        parser.error = _refuse
        words = [str(data.root), "-s", data.source, "-t", data.target, *self._plugin, *flags]
        return convert_namespace_to_omegaconf(options.parse_args_and_arch(parser, words))

    def _widening_flags(self, data: DataFolder, flags: list[str]) -> list[str]:
        """Feed-forward widths that give a text-only model as many weights as the AMR model."""

        def size(*more: str) -> int:
            config = self._parsed(data, [*flags, *more], training=True)
            model = tasks.setup_task(config.task).build_model(config.model)
            return sum(weight.numel() for weight in model.parameters())

        def widths(width: int) -> list[str]:
            return ["--encoder-ffn-embed-dim", str(width), "--decoder-ffn-embed-dim", str(width)]

        one, two = (size("--decoders", "text", *widths(width)) for width in (1, 2))
        return widths(1 + round((size() - one) / (two - one)))


def _refuse(message: str) -> None:
    raise UserError(message)


def _check_lengths(data: DataFolder, training: Any, decoding: Any, model_limit: int | None) -> None:
    """Every validation and test sentence is scored, so none may be too long to decode."""
    for split in _SCORED_SPLITS:
        batches = [model_limit, decoding.dataset.max_tokens, split == "valid" and training.dataset.max_tokens_valid]
        for language, side in ((data.source, "source"), (data.target, "target")):
            limit = min(
                filter(None, [*batches, *(each.task[f"max_{side}_positions"] for each in (training, decoding))])
            )
            sizes = RowReader(data.text(split, language)).sizes
            for index in np.flatnonzero(sizes > limit)[:1]:
                line, made = list(read_lines(data.line_numbers(split)))[index], data.manifest.provenance[split]
                raise UserError(
                    f"Line {line} of {made['prefix']}.{language} has {sizes[index]:,} pieces, "
                    f"and these settings take {limit:,}. Split or remove it, and prepare the '{split}' set again."
                )
