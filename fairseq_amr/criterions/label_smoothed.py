"""Label-smoothed cross-entropy with word accuracy, computed on real tokens only."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    LabelSmoothedCrossEntropyCriterionConfig,
    label_smoothed_nll_loss,
)
from torch import Tensor

from fairseq_amr.errors import UserError
from fairseq_amr.models.base import PackedDecoder
from fairseq_amr.models.habits import flag
from fairseq_amr.modules.packing import Packed
from fairseq_amr.speed.loss import can_fuse, smoothed_loss


@dataclass
class AmrCriterionConfig(LabelSmoothedCrossEntropyCriterionConfig):
    label_smoothing: float = flag(0.1, "share of the probability that is spread over wrong words")
    report_accuracy: bool = flag(False, "report word accuracy in training too; validation always does")
    consistency: float = flag(0.0, "train on each batch twice, with this weight on how far the two passes disagree")


@register_criterion("amr_label_smoothed_cross_entropy", dataclass=AmrCriterionConfig)
class AmrCriterion(LabelSmoothedCrossEntropyCriterion):
    def __init__(self, cfg: AmrCriterionConfig, task: Any) -> None:
        super().__init__(task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size)
        if cfg.consistency < 0:
            raise UserError("--consistency cannot be negative.")
        self._accuracy_in_training, self.consistency = cfg.report_accuracy, cfg.consistency

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Tensor, int, dict[str, Any]]:
        self.report_accuracy = self._accuracy_in_training or not model.training
        consistency = self.consistency * model.training
        is_packed = isinstance(model.decoder, PackedDecoder)
        fuses = is_packed and can_fuse(model.decoder.output_projection)
        if consistency and (not is_packed or self.ignore_prefix_size or not reduce):
            raise UserError("--consistency works with this plugin's models, and without --ignore-prefix-size.")
        if not (fuses or consistency) or self.ignore_prefix_size or not reduce:
            return super().forward(model, sample, reduce)
        target = Packed.from_padded(sample["target"], sample["target"] != self.padding_idx).values
        settings = model.decoder.output_projection, target, self.eps, consistency, self.report_accuracy
        head = partial(smoothed_loss if fuses else _loss_of_two_passes, *settings)
        loss, nll, correct = model(**(_twice(sample) if consistency else sample["net_input"]), head=head)
        sentences = len(sample["target"])
        size = sentences if self.sentence_avg else sample["ntokens"]
        log = {
            "loss": loss.detach(),
            "nll_loss": nll,
            "ntokens": sample["ntokens"],
            "nsentences": sentences,
            "sample_size": size,
        }
        if self.report_accuracy:
            log.update(n_correct=int(correct), total=len(target))
        return loss, size, log


def _twice(sample: dict[str, Any]) -> dict[str, Any]:
    inputs = sample["net_input"]
    doubled: dict[str, Any] = {name: torch.cat([each, each]) for name, each in inputs.items() if name != "graphs"}
    if "graphs" in inputs:
        doubled["graphs"] = inputs["graphs"].followed_by(sample.get("second_graphs", inputs["graphs"]))
    return doubled


def _loss_of_two_passes(
    output: Any, target: Tensor, smoothing: float, consistency: float, count_correct: bool, features: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """R-Drop (Liang et al. 2021) in plain torch: the passes' mean loss, plus their mean divergence from each other."""
    log_probs = output(features).log_softmax(-1, dtype=torch.float32)
    loss, nll = label_smoothed_nll_loss(log_probs, target.repeat(2), smoothing)
    p, q = log_probs.chunk(2)
    divergence = ((p.exp() - q.exp()) * (p - q)).sum()
    return (loss + consistency * divergence) / 2, nll.detach() / 2, (p.argmax(-1) == target).sum()
