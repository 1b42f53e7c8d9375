"""From systems, seeds and flags to jobs."""

import logging
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from fairseq_amr.data.folder import DataFolder, file_fingerprint
from fairseq_amr.data.indexed import RowReader
from fairseq_amr.data.vocabulary import fingerprint
from fairseq_amr.errors import UserError
from fairseq_amr.experiment.job import PLUGIN, Job
from fairseq_amr.experiment.systems import SYSTEMS, Recipe

_SPLITS = ("train", "valid", "test")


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

    def jobs(self) -> list[Job]:
        """Seed by seed, so that adding seeds leaves the earlier jobs their numbers."""
        for data in (self.data, *self.other_data.values()):
            self._check(data)
        settings = [(label, *self._settings(label)) for label in self.systems]
        return [self._job(seed, *each) for seed in self.seeds for each in settings]

    def _job(self, seed: int, label: str, data: DataFolder, flags: list[str]) -> Job:
        system, recipe = SYSTEMS[label.partition("@")[0]], self.recipe
        checkpoints = [_file_contents(flag) for flag in flags if flag.endswith(".pt") and Path(flag).is_file()]
        key = [_contents(data), flags, checkpoints, self.decoding_flags, recipe.averaged, recipe.by_validation]
        folder = self.output / f"{label}.seed{seed}.{fingerprint(key)[:8]}"
        return Job(label, seed, data, folder, flags, self.decoding_flags, recipe, system.probes, system.is_control)

    def _check(self, folder: DataFolder) -> None:
        for split in _SPLITS[1:]:
            references = folder.raw(split, folder.target)
            if not references.exists():
                raise UserError(
                    f"{folder.root} needs a '{split}' split with references, made by `fairseq-amr prepare`."
                )
            if references.read_bytes() != self.data.raw(split, self.data.target).read_bytes():
                raise UserError(
                    f"{folder.root} and {self.data.root} have different '{split}' sets, and cannot be compared."
                )

    def _settings(self, label: str) -> tuple[DataFolder, list[str]]:
        name, _, where = label.partition("@")
        if name not in SYSTEMS:
            raise UserError(f"There is no system '{name}'. Choose from: {', '.join(SYSTEMS)}.")
        if where and where not in self.other_data:
            raise UserError(f"'{label}' needs --data {where}=DIR.")
        system, data = SYSTEMS[name], self.other_data[where] if where else self.data
        if system.reads_graphs and data.manifest.graph_format == "none":
            raise UserError(f"'{label}' needs graphs, and {data.root} has none. Name text-only systems with --systems.")
        pairs = len(RowReader(self.data.text("train", self.data.source)))  # the main folder's, so all train alike
        recipe = self.recipe.flags_for(pairs, recurrent=bool(system.arch))
        flags = ["--arch", system.arch or self.preset, *recipe, "--ignore-unused-valid-subsets", *self.extra_flags]
        if name == "text-matched":
            flags += _widening_flags(data, flags)
        return data, flags + system.flags.split()


@cache
def _file_contents(path: str) -> str:
    return file_fingerprint([Path(path)])


@cache
def _contents(data: DataFolder) -> str:
    names = [name for name in data.built_files() if name.split(".")[0] in (*_SPLITS, "dict", "graph", "subwords")]
    return file_fingerprint([data.root / name for name in names])


def parse_flags(data: DataFolder, flags: list[str], training: bool) -> Any:
    """fairseq's reading of a command line. Only here does planning load fairseq."""
    import fairseq_amr.register  # noqa: F401

    from fairseq import options  # isort: skip
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf  # isort: skip

    logging.getLogger("fairseq").setLevel(logging.WARNING)
    parser = options.get_training_parser() if training else options.get_generation_parser()
    words = [str(data.root), "-s", data.source, "-t", data.target, *PLUGIN, *flags]
    return convert_namespace_to_omegaconf(options.parse_args_and_arch(parser, words))


def _widening_flags(data: DataFolder, flags: list[str]) -> list[str]:
    """Feed-forward widths that give a text-only model as many weights as the AMR model."""

    def size(*more: str) -> int:
        config = parse_flags(data, [*flags, *more], training=True)
        from fairseq import tasks

        return sum(weight.numel() for weight in tasks.setup_task(config.task).build_model(config.model).parameters())

    def widths(width: int) -> list[str]:
        return ["--encoder-ffn-embed-dim", str(width), "--decoder-ffn-embed-dim", str(width)]

    one, two = (size("--decoders", "text", *widths(width)) for width in (1, 2))
    return widths(1 + round((size() - one) / (two - one)))
