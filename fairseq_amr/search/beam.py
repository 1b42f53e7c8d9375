"""Beam search, with its bookkeeping in numpy."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairseq_amr.models.base import PackedModel, Stepper
from fairseq_amr.modules.transfer import sent_to
from fairseq_amr.search.choice import Continuations, best_of
from fairseq_amr.search.rules import Rule
from fairseq_amr.search.stopping import may_still_win, standing
from fairseq_amr.speed.frozen import PanelLinear

Hypothesis = dict[str, Any]
# A hypothesis's tokens and running scores before its end, and its score with the end.
Ended = tuple[NDArray[np.int64], NDArray[np.float32], np.float32]


@dataclass(frozen=True)
class BeamSearch:
    beams: int
    pad: int
    eos: int
    unk: int
    min_length: int
    length_penalty: float
    unk_penalty: float
    temperature: float
    is_patient: bool = True  # otherwise it stops once a beam's worth of hypotheses have ended

    def run(
        self, models: list[PackedModel], net_input: dict[str, Any], rules: list[Rule], limits: NDArray[Any]
    ) -> list[list[Hypothesis]]:
        """Each sentence's hypotheses, best first. `rules` must end every sentence by its limit."""
        # Outside inference mode, since fairseq changes the results in place.
        found = [
            [self._hypothesis(*ended) for ended in each] for each in self._search(models, net_input, rules, limits)
        ]
        return [sorted(each, key=lambda hypothesis: -float(hypothesis["score"]))[: self.beams] for each in found]

    @torch.inference_mode()
    def _search(
        self, models: list[PackedModel], net_input: dict[str, Any], rules: list[Rule], limits: NDArray[Any]
    ) -> list[list[Ended]]:
        source = net_input["src_tokens"]
        beams, device = self.beams, source.device
        steppers = [m.decoder.start(m.encoder(source, graphs=net_input.get("graphs")), beams) for m in models]
        outputs = [model.decoder.output_projection for model in models]
        for rule in rules:
            rule.reorder(torch.arange(len(source), device=device).repeat_interleave(beams))
        is_patient = self.is_patient and beams > 1
        followers: list[Stepper | Rule] = [*steppers, *rules]
        finished: list[list[Ended]] = [[] for _ in source]
        sentences = np.arange(len(source))
        room, best = np.full(len(source), beams), np.full(len(source), -np.inf)
        tokens = np.full((len(source) * beams, 1), self.eos)
        totals = np.zeros((len(tokens), 1), np.float32)
        totals.reshape(-1, beams)[:, 1:] = -np.inf  # the beams are all alike until the first word

        for step in range(limits.max() + 1):
            newest = sent_to(device, tokens[:, -1])
            features = [stepper.step(newest) for stepper in steppers]
            scores, parents, words = self._choose(outputs, features, rules, newest, totals[:, -1], step)

            ends = (words == self.eos) & (scores > -np.inf)
            for slot, rank in zip(*ends[:, :beams].nonzero(), strict=True):
                row, total = parents[slot, rank], scores[slot, rank]
                finished[sentences[slot]].append((tokens[row].copy(), totals[row].copy(), total))
                room[slot] -= 1
                best[slot] = max(best[slot], standing(total, step + 1, self.length_penalty))
            going_on = np.argsort(ends, axis=1, kind="stable")[:, :beams]
            leaders = np.where(ends, -np.inf, scores).max(1)
            hopeful = may_still_win(leaders, step + 1, best, limits, self.length_penalty) & is_patient
            kept = np.flatnonzero((leaders > -np.inf) & ((room > 0) | hopeful))
            if not len(kept):
                break

            sentences, room, best, limits = sentences[kept], room[kept], best[kept], limits[kept]
            chosen = kept[:, None], going_on[kept]
            rows = parents[chosen].ravel()
            tokens = np.concatenate([tokens[rows], words[chosen].reshape(-1, 1)], 1)
            totals = np.concatenate([totals[rows], scores[chosen].reshape(-1, 1)], 1)
            order = sent_to(device, rows)
            for follower in followers:
                follower.reorder(order)
        return finished

    def _choose(
        self, outputs: list[Any], features: list[Tensor], rules: list[Rule], newest: Tensor, totals: Any, step: int
    ) -> Continuations:
        is_plain = self.temperature == 1 and not self.unk_penalty and not any(rule.acts_at(step) for rule in rules)
        if is_plain and len(outputs) == 1 and type(outputs[0]) is PanelLinear:
            banned = self.pad, self.eos if step < self.min_length else self.pad
            return outputs[0].best_continuations(features[0], totals, self.beams, banned)
        log_probs = self._log_probs([output(own) for output, own in zip(outputs, features, strict=True)], step)
        for rule in rules:
            rule.restrict(log_probs, newest, step)
        return best_of(log_probs, sent_to(log_probs.device, totals), self.beams)

    def _log_probs(self, logits: list[Tensor], step: int) -> Tensor:
        if self.temperature != 1:
            logits = [each / self.temperature for each in logits]
        each = [each.log_softmax(-1, dtype=torch.float32) for each in logits]
        log_probs = each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))
        log_probs[:, self.pad] = -torch.inf
        if self.unk_penalty:
            log_probs[:, self.unk] -= self.unk_penalty
        if step < self.min_length:
            log_probs[:, self.eos] = -torch.inf
        return log_probs

    def _hypothesis(self, tokens: NDArray[np.int64], totals: NDArray[np.float32], total: np.float32) -> Hypothesis:
        return {
            "tokens": torch.from_numpy(np.append(tokens[1:], self.eos)),
            "score": torch.tensor(total / len(tokens) ** self.length_penalty),
            "positional_scores": torch.from_numpy(np.diff(np.append(totals, total))),
            "attention": torch.empty(0),
            "alignment": torch.empty(0),
        }
