"""fairseq's generator interface: our beam search where it applies, and fairseq's own for other options."""

import logging
from functools import partial
from typing import Any

import numpy as np
import torch
from fairseq import search
from fairseq.sequence_generator import EnsembleModel, SequenceGenerator, SequenceGeneratorWithAlignment
from torch import Tensor

from fairseq_amr.errors import UserError
from fairseq_amr.models.base import PackedModel
from fairseq_amr.modules.planning import group_by_size
from fairseq_amr.patching import replaced
from fairseq_amr.search.beam import BeamSearch, Hypothesis
from fairseq_amr.search.patient import PatientSearch
from fairseq_amr.search.rules import LengthLimit, Rule
from fairseq_amr.search.tree_constraint import SHORTEST_TREE, TreeConstraint, tree_tables
from fairseq_amr.speed.frozen import precision_for

logger = logging.getLogger(__name__)

DEFAULT_MAX_LEN_A = 2.0
DEFAULT_MAX_LEN_B = 200

# A batch is decoded in parts when that saves this many padded graph nodes in the decoder's memory.
_PART_COST = 10_000


def length_limit(scale: float | None, offset: int | None) -> tuple[float, int]:
    """With neither given, the limit is twice the source plus fairseq's fixed 200."""
    if scale is None:
        scale = DEFAULT_MAX_LEN_A if offset is None else 0.0
    return scale, DEFAULT_MAX_LEN_B if offset is None else offset


def generator_for(models: list[Any], args: Any) -> Any:
    """For a task that has no choice of its own. None leaves it fairseq's."""
    return generator_class(args) if any(isinstance(model, PackedModel) for model in models) else None


def generator_class(args: Any) -> Any:
    alignment = getattr(args, "print_alignment", None)
    return partial(AligningGenerator, print_alignment=alignment) if alignment else Generator


class Generator(SequenceGenerator):
    model: EnsembleModel
    min_len: int
    max_len_b: int

    def __init__(
        self,
        models: Any,
        tgt_dict: Any,
        precision: str | None = None,
        reports_cuts: bool = True,
        emits_trees: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(models, tgt_dict, **options)
        self._sources = list(self.model.models)
        self._patient: PatientSearch | None = None
        # fairseq-generate --fp16 has cast the weights already. Validation decodes as a checkpoint would.
        halved = self._sources[0]._is_generation_fast and next(self.model.parameters()).dtype == torch.float16
        self._precision = precision or ("fp16" if halved else "fp32")
        self._all_ours = all(isinstance(model, PackedModel) for model in self._sources)
        if precision not in (None, "fp32") and not self._all_ours:
            raise UserError(f"--precision {precision} works with this plugin's models only.")
        self.reports_cuts = reports_cuts
        self._tree_symbols = tuple(tgt_dict.symbols) if emits_trees else None
        if emits_trees:
            if self.match_source_len:
                raise UserError("--match-source-len cannot be used with a model that writes trees.")
            self.min_len = max(self.min_len, SHORTEST_TREE)
            self.max_len_b = max(self.max_len_b, SHORTEST_TREE)
        for model in self._sources:
            if model._is_generation_fast:  # not training, so this is part of loading
                self._decoding_copy(model, self._precision)

    def _generate(
        self,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
        bos_token: int | None = None,
    ) -> list[list[Hypothesis]]:
        net_input = sample["net_input"]
        source, graphs = net_input["src_tokens"], net_input.get("graphs")
        ids = sample.get("id", torch.arange(len(source), device=source.device))
        lengths = (source != self.pad).sum(1)
        limits = (self.max_len_a * lengths.double() + self.max_len_b).long().clamp(self.min_len, self.max_len - 1)
        if self.match_source_len:
            limits = lengths
        sizes = np.ones(len(source), np.int64)
        found: list[list[Hypothesis]] = [[] for _ in source]
        for part in group_by_size(sizes, graphs.node_counts if graphs else sizes, _PART_COST):
            rows = sorted(part.tolist())
            inputs = {"src_tokens": source[rows], "src_lengths": lengths[rows]}
            if graphs:
                inputs["graphs"] = graphs.select(rows)
            extras = [None if extra is None else extra[rows] for extra in (prefix_tokens, constraints)]
            results = self._search({"id": ids[rows], "net_input": inputs}, limits[rows], *extras, bos_token)
            for row, hypotheses in zip(rows, results, strict=True):
                found[row] = hypotheses
        self._mark_cuts(found, limits.tolist(), sample.get("id"))
        return found

    def _search(self, sample: dict[str, Any], limits: Tensor, *extras: Any) -> list[list[Hypothesis]]:
        precision = precision_for(self._precision, len(limits) * self.beam_size, limits)
        models = [self._decoding_copy(model, precision) for model in self._sources]
        rules: list[Rule] = [LengthLimit(limits, self.eos)]
        if self._tree_symbols:
            rules.append(TreeConstraint(tree_tables(self._tree_symbols, limits.device), limits))
        penalty = self.len_penalty if self.normalize_scores else 0.0
        if self._is_plain_beam_search() and all(extra is None for extra in extras):
            symbols = self.pad, self.eos, self.unk
            beam = BeamSearch(self.beam_size, *symbols, self.min_len, penalty, self.unk_penalty, self.temperature)
            return beam.run(models, sample["net_input"], rules, limits.cpu().numpy())
        self.model = _RuledEnsemble(models, rules)
        if self.beam_size == 1 or isinstance(self.search, search.Sampling):
            return super()._generate(sample, *extras)
        self._patient = PatientSearch(self.search.step, self.beam_size, self.eos, limits.cpu().numpy(), penalty)
        with replaced(self.search, "step", self._patient.step):
            return super()._generate(sample, *extras)

    def finalize_hypos(
        self, step: int, rows: Tensor, totals: Tensor, tokens: Tensor, scores: Tensor, *rest: Any
    ) -> Any:
        if self._patient is None:
            return super().finalize_hypos(step, rows, totals, tokens, scores, *rest)
        finalized, finished, *others = rest
        ended: list[list[Hypothesis]] = [[] for _ in finalized]
        super().finalize_hypos(step, rows, totals, tokens, scores, ended, list(finished), *others)
        return self._patient.keep(ended, finalized, finished)

    def _is_plain_beam_search(self) -> bool:
        return (
            self._all_ours
            and type(self.search) is search.BeamSearch
            and self.repeat_ngram_blocker is None
            and self.lm_model is None
        )

    def _decoding_copy(self, model: Any, precision: str) -> Any:
        return model.decoding_copies.of(model, precision) if isinstance(model, PackedModel) else model

    def _mark_cuts(self, found: list[list[Hypothesis]], limits: list[int], ids: Tensor | None) -> None:
        for hypotheses, limit in zip(found, limits, strict=True):
            for hypothesis in hypotheses:
                hypothesis["cut"] = len(hypothesis["tokens"]) > limit
        cut = [row for row, hypotheses in enumerate(found) if hypotheses and hypotheses[0]["cut"]]
        if cut and self.reports_cuts:
            logger.warning(
                "%d translation(s) reached the output length limit and may be cut short%s. "
                "Raise --max-len-a or --max-len-b.",
                len(cut),
                "" if ids is None else f" (ids {', '.join(map(str, sorted(ids[cut].tolist())))})",
            )


class AligningGenerator(SequenceGeneratorWithAlignment, Generator):
    def _is_plain_beam_search(self) -> bool:
        return False


class _RuledEnsemble(EnsembleModel):
    """Applies our rules inside fairseq's search, and hands graphs only to the models that take them."""

    def __init__(self, models: list[Any], rules: list[Rule]) -> None:
        super().__init__(models)
        self._rules = rules

    def forward_encoder(self, net_input: dict[str, Any]) -> list[Any]:
        text = {name: value for name, value in net_input.items() if name != "graphs"}
        return [
            model.encoder.forward_torchscript(net_input if isinstance(model, PackedModel) else text)
            for model in self.models
        ]

    def forward_decoder(self, tokens: Tensor, *args: Any) -> tuple[Tensor, Tensor | None]:
        log_probs, attention = super().forward_decoder(tokens, *args)
        for rule in self._rules:
            rule.restrict(log_probs, tokens[:, -1], tokens.size(1) - 1)
        return log_probs, attention

    def reorder_encoder_out(self, encoder_outs: list[Any], new_order: Tensor) -> list[Any]:
        for rule in self._rules:
            rule.reorder(new_order)
        return super().reorder_encoder_out(encoder_outs, new_order)
