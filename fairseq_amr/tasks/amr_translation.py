"""fairseq's translation task, with a graph beside each sentence."""

import argparse
import itertools
import logging
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import sacrebleu
from fairseq import utils
from fairseq.data import ConcatDataset, Dictionary
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationTask

from fairseq_amr.data.dataset import Anchors, Chains, GraphPairDataset, Sidecar, controlled_order
from fairseq_amr.data.encoding import encode_graphs
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import refuse_damaged
from fairseq_amr.data.vocabulary import GraphVocabulary, placeholder_row
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.levi import LeviGraph
from fairseq_amr.models.base import PackedModel
from fairseq_amr.models.checkpoint import STATE_KEY, Checkpoint
from fairseq_amr.models.settings import first_difference, flat_model_config
from fairseq_amr.models.warm_start import TextModel
from fairseq_amr.search.generator import generator_class, length_limit
from fairseq_amr.speed.adam import fuse_adam
from fairseq_amr.speed.allocator import keep_freed_memory
from fairseq_amr.speed.gradients import batch_gradients
from fairseq_amr.tasks.config import AmrTranslationConfig
from fairseq_amr.tasks.identity import check_identity, identity_of
from fairseq_amr.tasks.interactive import InteractiveGraphs, graphs_after_tabs
from fairseq_amr.tasks.starting_model import read_model
from fairseq_amr.tasks.swapped_batches import SwappedBatches, check_swapping
from fairseq_amr.tasks.text import FolderSubwords, FolderTokenizer, WithReferences, pieces_of
from fairseq_amr.text.lines import read_lines

logger = logging.getLogger(__name__)

TASK = "amr_translation"


@register_task(TASK, dataclass=AmrTranslationConfig)
class AmrTranslationTask(TranslationTask):
    cfg: AmrTranslationConfig

    def __init__(self, cfg: AmrTranslationConfig, src_dict: Dictionary, tgt_dict: Dictionary) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        if not (0 <= cfg.drop_graph_prob <= 1 and 0 <= cfg.second_drop_graph_prob <= 1):
            raise UserError("--drop-graph-prob must be between 0 and 1, and so must --second-drop-graph-prob.")
        self.accelerates = not cfg.no_acceleration
        if cfg.no_acceleration and str(cfg.precision) == "int8":
            raise UserError("--precision int8 is part of the acceleration. Leave out --no-acceleration.")
        roots = utils.split_paths(cfg.data)
        self.folders = [DataFolder.open(Path(root), cfg.source_lang, cfg.target_lang) for root in roots]
        check_swapping(cfg, self.folders[0])
        self._models_use_graphs: list[bool] = []
        self._uses_anchors, self._saved_control = False, "none"
        self._origin: dict[str, Any] = {}
        self._dropped = np.empty((2, 0), dtype=bool)
        self._swapped: SwappedBatches | None = None
        self._typed_graphs: list[LeviGraph | None] = []
        self._interactive: InteractiveGraphs | None = None

    @classmethod
    def setup_task(cls, cfg: AmrTranslationConfig, **kwargs: Any) -> AmrTranslationTask:
        folder = DataFolder.open(Path(utils.split_paths(cfg.data)[0]), cfg.source_lang, cfg.target_lang)
        cfg.source_lang, cfg.target_lang = folder.source, folder.target
        for language in (folder.source, folder.target):
            if not folder.dictionary(language).exists():
                raise UserError(f"{folder.dictionary(language)} does not exist. Check -s and -t.")
        for root in utils.split_paths(cfg.data):
            DataFolder.open(Path(root), folder.source, folder.target).check_dictionaries()
        # fairseq's default of -1 makes `train` and `train1` together come out with a negative length.
        cfg.upsample_primary = max(cfg.upsample_primary, 1)
        return super().setup_task(cfg, **kwargs)

    @classmethod
    def load_dictionary(cls, filename: str) -> Dictionary:
        try:
            return super().load_dictionary(filename)
        except (ValueError, RuntimeError) as error:
            raise UserError(f"{filename} is not a fairseq dictionary. {error}") from None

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
        path = None if from_checkpoint else getattr(cfg, "init_text_from", None)
        text_model = TextModel(read_model(Path(path), self.folders[0])) if path else None
        if text_model:
            self.load_state_dict(text_model.checkpoint.state.get("task_state", {}))
            # In the trainer's own copy of the settings, which its checkpoints save.
            for name, value in text_model.settings.items():
                setattr(cfg, name, value)
        model = super().build_model(cfg, from_checkpoint)
        if text_model:
            text_model.initialize(model)
        elif self.cfg.continue_model and not from_checkpoint:
            self._continue(model, cfg, read_model(Path(self.cfg.continue_model), self.folders[0]))
        if self.accelerates:
            keep_freed_memory(model)
        self._models_use_graphs.append(isinstance(model, PackedModel) and model.encoder.uses_graphs)
        self._uses_anchors |= isinstance(model, PackedModel) and model.encoder.uses_anchors
        return model

    def _continue(self, model: Any, cfg: Any, start: Checkpoint) -> None:
        difference = first_difference(start.model_config, flat_model_config(cfg))
        try:
            model.load_state_dict(start.state["model"])
        except RuntimeError:
            difference = difference or "their weights differ. To add graphs, use --init-text-from"
        if difference:
            raise UserError(f"{start.path} is another model than the flags describe: {difference}.")
        self.load_state_dict(start.state["task_state"])

    def state_dict(self) -> dict[str, Any]:
        control = str(self.cfg.graph_control or "none")
        return {STATE_KEY: {**self._identity, "graph_control": control, "origin": self._origin}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if STATE_KEY in state_dict:
            check_identity(state_dict[STATE_KEY], self.folders[0])
            self._saved_control = state_dict[STATE_KEY].get("graph_control", "none")
            self._origin = dict(state_dict[STATE_KEY].get("origin", {}))

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return identity_of(self.folders[0], self.uses_graphs)

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, task_cfg: Any = None, **kwargs: Any
    ) -> None:
        folder = self.folders[(epoch - 1) % len(self.folders) if split == self.cfg.train_subset else 0]
        for language in (folder.source, folder.target):
            if self.cfg.dataset_impl is None and folder.has_text(split, language):
                refuse_damaged(folder.text(split, language))
        try:
            super().load_dataset(split, epoch, combine, **kwargs)
        except FileNotFoundError:
            raise UserError(f"{folder.root} has no split named '{split}'.") from None
        text, swaps = self.datasets[split], bool(self.cfg.swap_phrases) and split == self.cfg.train_subset
        control = str(self.cfg.graph_control or (task_cfg or {}).get("graph_control") or "none")
        if self.uses_graphs:
            anchored = self._uses_anchors or (swaps and control == "none")
            self.datasets[split] = self._with_graphs(text, folder, split, combine, control, anchored)
        if swaps:
            self._swapped = SwappedBatches(self.cfg, folder, text, self.datasets[split], control)
        if self.cfg.eval_bleu and folder.manifest.text and split != self.cfg.train_subset:
            paths = [folder.raw(name, folder.target) for name in _joined_splits(folder, split, combine)]
            if all(path.exists() for path in paths):
                references = [list(read_lines(path)) for path in paths]
                references[0] *= self.cfg.upsample_primary if len(paths) > 1 else 1
                self.datasets[split] = WithReferences(self.datasets[split], list(itertools.chain(*references)))

    def _with_graphs(
        self, text: Any, folder: DataFolder, split: str, combine: bool, control: str, anchored: bool
    ) -> GraphPairDataset:
        if control == "chain":
            return GraphPairDataset(text, Chains(text, folder.anchoring, 0), Chains(text, folder.anchoring, 1))

        def joined(read: Callable[[str], Any]) -> Any:
            parts = list(map(read, _joined_splits(folder, split, combine)))
            return ConcatDataset(parts, [self.cfg.upsample_primary] + [1] * (len(parts) - 1)) if parts[1:] else parts[0]

        graphs = joined(lambda name: Sidecar(folder, name, self.graph_vocabulary))
        anchors = joined(partial(Anchors, folder)) if anchored else None
        return GraphPairDataset(text, graphs, anchors, controlled_order(control, len(text), split))

    def begin_epoch(self, epoch: int, model: Any) -> None:
        # Here and not in the dataset: fairseq's data workers outlive an epoch and never hear of the next.
        sentences = len(self.datasets[self.cfg.train_subset])
        shares = [[self.cfg.drop_graph_prob], [self.cfg.second_drop_graph_prob]]
        self._dropped = np.random.default_rng([self.cfg.seed, epoch]).random((2, sentences)) < shares
        if self._swapped:
            self._swapped.begin_epoch(epoch)

    def train_step(
        self,
        sample: dict[str, Any],
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> Any:
        if self._swapped and not ignore_grad:
            sample = self._swapped(sample, update_num)
        inputs = sample["net_input"]
        if "graphs" in inputs and self._dropped.size:
            # An idle worker's stand-in batch may come from a larger split.
            dropped = self._dropped.take(sample["id"].cpu().numpy(), axis=1, mode="wrap")
            placeholder = np.array(placeholder_row(len(self.src_dict)))
            first, second = (inputs["graphs"].replace(each, placeholder) for each in dropped)
            sample = {**sample, "net_input": {**inputs, "graphs": first}, "second_graphs": second}
        return super().train_step(sample, model, criterion, optimizer, update_num, ignore_grad)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        if self.accelerates:
            fuse_adam(optimizer)
            batch_gradients(optimizer)
        optimizer.step()

    def build_generator(
        self, models: list[Any], args: Any, seq_gen_cls: Any = None, extra_gen_cls_kwargs: Any = None, **kwargs: Any
    ) -> Any:
        if isinstance(args, argparse.Namespace):
            args.max_len_a, args.max_len_b = length_limit(vars(args).get("max_len_a"), vars(args).get("max_len_b"))
        options = dict(extra_gen_cls_kwargs or {})
        if seq_gen_cls is None:
            seq_gen_cls, options["precision"] = generator_class(args), self.cfg.precision and str(self.cfg.precision)
            options["emits_trees"] = self.folders[0].has_tree_targets
        return super().build_generator(models, args, seq_gen_cls, options, **kwargs)

    def build_tokenizer(self, args: Any) -> Any:
        folder = self.folders[0]
        return FolderTokenizer(folder.codec) if args is None and folder.manifest.text else super().build_tokenizer(args)

    def build_bpe(self, args: Any) -> Any:
        folder = self.folders[0]
        if args is None and folder.manifest.text:
            return FolderSubwords(folder.codec, joined_already=self.cfg.post_process is not None)
        return super().build_bpe(args)

    def _inference_with_bleu(self, generator: Any, sample: dict[str, Any], model: Any) -> Any:
        found = [hypotheses[0]["tokens"] for hypotheses in self.inference_step(generator, [model], sample)]
        if "references" in sample:
            outputs = [self.folders[0].codec.decode(pieces_of(tokens, self.tgt_dict)) for tokens in found]
            references = sample["references"]
        else:
            outputs = [self._spelt(tokens, "UNKNOWNTOKENINHYP") for tokens in found]
            targets = (utils.strip_pad(tokens, self.tgt_dict.pad()) for tokens in sample["target"])
            references = [self._spelt(tokens, "UNKNOWNTOKENINREF") for tokens in targets]
        if self.cfg.eval_bleu_print_samples:
            logger.info("example hypothesis: %s\nexample reference: %s", outputs[0], references[0])
        return sacrebleu.corpus_bleu(outputs, [references], tokenize=self._bleu_tokenizer, force=True)

    def _spelt(self, tokens: Any, unknown: str) -> str:
        """As fairseq's own validation reads a folder that records no tokenization."""
        text = self.tgt_dict.string(tokens.int().cpu(), self.cfg.eval_bleu_remove_bpe, unk_string=unknown)
        return self.tokenizer.decode(text) if self.tokenizer else text

    @cached_property
    def _bleu_tokenizer(self) -> str:
        return self.folders[0].metric_settings("none" if self.cfg.eval_tokenized_bleu else None).tokenizer

    def get_interactive_tokens_and_lengths(self, lines: list[str], encode_fn: Any) -> Any:
        if self.uses_graphs:
            self._typed_graphs = graphs_after_tabs(lines, self.graph_vocabulary.graph_format)
        return super().get_interactive_tokens_and_lengths([line.partition("\t")[0] for line in lines], encode_fn)

    def build_dataset_for_inference(self, src_tokens: Any, src_lengths: Any, constraints: Any = None) -> Any:
        text = super().build_dataset_for_inference(src_tokens, src_lengths, constraints)
        if not self.uses_graphs:
            return text
        if constraints is not None:
            raise UserError("--constraints and graphs both follow a tab, so they cannot be used together.")
        sources, control = (
            [tokens.tolist() for tokens in src_tokens],
            str(self.cfg.graph_control or self._saved_control),
        )
        graphs = encode_graphs(self.folders[0], sources, self._typed_graphs, control, self._uses_anchors)
        self._interactive = InteractiveGraphs(text, graphs)
        return self._interactive

    def inference_step(self, generator: Any, models: list[Any], sample: dict[str, Any], **kwargs: Any) -> Any:
        if self._interactive is not None and "graphs" not in sample["net_input"]:
            sample = self._interactive.with_graphs(sample)
        return super().inference_step(generator, models, sample, **kwargs)


def _joined_splits(folder: DataFolder, split: str, combine: bool) -> list[str]:
    """`split`, and with `combine` also `split1` and so on, as fairseq joins their text."""
    numbered = (f"{split}{number}" for number in itertools.count(1))
    return [split, *itertools.takewhile(lambda name: combine and folder.has_text(name, folder.source), numbered)]
