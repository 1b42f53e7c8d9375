"""fairseq's translation task, with a graph beside each sentence."""

import argparse
import itertools
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from fairseq import utils
from fairseq.data import ConcatDataset, Dictionary
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationTask

from fairseq_amr.data.dataset import GraphPairDataset, Sidecar, controlled_order
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.vocabulary import GraphVocabulary, placeholder_row
from fairseq_amr.errors import UserError
from fairseq_amr.models.base import PackedModel
from fairseq_amr.search.generator import AligningGenerator, Generator
from fairseq_amr.tasks.arguments import TASK, fill_length_limit
from fairseq_amr.tasks.config import AmrTranslationConfig
from fairseq_amr.tasks.identity import STATE_KEY, check_identity, identity_of
from fairseq_amr.tasks.tuning import fuse_adam, keep_freed_memory


@register_task(TASK, dataclass=AmrTranslationConfig)
class AmrTranslationTask(TranslationTask):
    cfg: AmrTranslationConfig

    def __init__(self, cfg: AmrTranslationConfig, src_dict: Dictionary, tgt_dict: Dictionary) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        if not 0 <= cfg.drop_graph_prob <= 1:
            raise UserError("--drop-graph-prob must be between 0 and 1.")
        keep_freed_memory()
        roots = utils.split_paths(cfg.data)
        self.folders = [DataFolder.open(Path(root), cfg.source_lang, cfg.target_lang) for root in roots]
        self._models_use_graphs: list[bool] = []
        self._dropped = np.empty(0, dtype=bool)

    @classmethod
    def setup_task(cls, cfg: AmrTranslationConfig, **kwargs: Any) -> "AmrTranslationTask":
        folder = DataFolder.open(Path(utils.split_paths(cfg.data)[0]), cfg.source_lang, cfg.target_lang)
        cfg.source_lang, cfg.target_lang = folder.source, folder.target
        for language in (folder.source, folder.target):
            if not folder.dictionary(language).exists():
                raise UserError(f"{folder.dictionary(language)} does not exist. Check -s and -t.")
        # fairseq's default of -1 makes `train` and `train1` together come out with a negative length.
        cfg.upsample_primary = max(cfg.upsample_primary, 1)
        return super().setup_task(cfg, **kwargs)

    @property
    def graph_vocabulary(self) -> GraphVocabulary:
        return self.folders[0].vocabulary

    @property
    def uses_graphs(self) -> bool:
        """fairseq's commands build their models before they load data. Until then, the folder decides."""
        if self._models_use_graphs:
            return any(self._models_use_graphs)
        return self.folders[0].manifest.graph_format != "none"

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        self._models_use_graphs.append(isinstance(model, PackedModel) and model.encoder.uses_graphs)
        return model

    def state_dict(self) -> dict[str, Any]:
        return {STATE_KEY: self._identity}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if STATE_KEY in state_dict:
            check_identity(state_dict[STATE_KEY], self.folders[0])

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return identity_of(self.folders[0], self.uses_graphs)

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, task_cfg: Any = None, **kwargs: Any
    ) -> None:
        folder = self.folders[(epoch - 1) % len(self.folders) if split == self.cfg.train_subset else 0]
        try:
            super().load_dataset(split, epoch, combine, **kwargs)
        except FileNotFoundError:
            raise UserError(f"{folder.root} has no split named '{split}'.") from None
        if self.uses_graphs:
            text = self.datasets[split]
            control = self.cfg.graph_control or (task_cfg or {}).get("graph_control") or "none"
            order = controlled_order(str(control), len(text), split)
            self.datasets[split] = GraphPairDataset(text, self._graphs(folder, split, combine), order)

    def _graphs(self, folder: DataFolder, split: str, combine: bool) -> Any:
        """The sidecars of `split`, `split1` and so on, joined as fairseq joins their text."""
        sidecars = [Sidecar(folder, split, self.graph_vocabulary)]
        for number in itertools.count(1):
            if not combine or not folder.has_text(f"{split}{number}", folder.source):
                break
            sidecars.append(Sidecar(folder, f"{split}{number}", self.graph_vocabulary))
        if len(sidecars) == 1:
            return sidecars[0]
        return ConcatDataset(sidecars, [self.cfg.upsample_primary] + [1] * (len(sidecars) - 1))

    def begin_epoch(self, epoch: int, model: Any) -> None:
        # Here and not in the dataset: fairseq's data workers outlive an epoch and never hear of the next.
        sentences = len(self.datasets[self.cfg.train_subset])
        self._dropped = np.random.default_rng([self.cfg.seed, epoch]).random(sentences) < self.cfg.drop_graph_prob

    def train_step(self, sample: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        inputs = sample["net_input"]
        if "graphs" in inputs and len(self._dropped):
            # An idle worker's stand-in batch may come from a larger split.
            dropped = self._dropped.take(sample["id"].cpu().numpy(), mode="wrap")
            graphs = inputs["graphs"].replace(dropped, np.array(placeholder_row(len(self.src_dict))))
            sample = {**sample, "net_input": {**inputs, "graphs": graphs}}
        return super().train_step(sample, *args, **kwargs)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        fuse_adam(optimizer)
        optimizer.step()

    def build_generator(
        self, models: list[Any], args: Any, seq_gen_cls: Any = None, extra_gen_cls_kwargs: Any = None, **kwargs: Any
    ) -> Any:
        if isinstance(args, argparse.Namespace):
            fill_length_limit(args)
        options = dict(extra_gen_cls_kwargs or {})
        if seq_gen_cls is None:
            seq_gen_cls, options["precision"] = Generator, self.cfg.precision and str(self.cfg.precision)
            if alignment := getattr(args, "print_alignment", None):
                seq_gen_cls, options["print_alignment"] = AligningGenerator, alignment
        return super().build_generator(models, args, seq_gen_cls, options, **kwargs)
