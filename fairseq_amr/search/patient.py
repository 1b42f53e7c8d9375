"""Gives fairseq's own search loop the stopping rule of ours, for the options that only that loop has."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairseq_amr.search.beam import Hypothesis
from fairseq_amr.search.stopping import may_still_win, standing


class PatientSearch:
    """Follows one batch. `step` wraps the search strategy's, and `keep` takes the hypotheses that end."""

    def __init__(self, strategy_step: Any, beams: int, eos: int, limits: NDArray[Any], length_penalty: float) -> None:
        self._strategy_step, self._beams, self._eos, self._penalty = strategy_step, beams, eos, length_penalty
        # For each sentence that is still in the batch.
        self._sentences, self._limits = np.arange(len(limits)), limits
        self._room, self._best = np.full(len(limits), beams), np.full(len(limits), -np.inf)
        self._is_over = self._was_over = np.zeros(len(limits), dtype=bool)

    def step(self, step: int, *args: Any) -> tuple[Tensor, Tensor, Tensor]:
        totals, words, parents = self._strategy_step(step, *args)
        scores, is_end = totals.float().cpu().numpy(), (words == self._eos).cpu().numpy()
        ended = np.where(is_end, scores, -np.inf)[:, : self._beams]
        self._room -= (ended > -np.inf).sum(1)
        self._best = np.maximum(self._best, standing(ended.max(1), step + 1, self._penalty))
        leaders = np.where(is_end, -np.inf, scores).max(1)
        hopeful = may_still_win(leaders, step + 1, self._best, self._limits, self._penalty)
        self._was_over = self._is_over
        self._is_over = self._was_over | ~((leaders > -np.inf) & ((self._room > 0) | hopeful))
        # fairseq lets a sentence go only in a step that ends a hypothesis, so end one that `keep` will ignore.
        waiting = torch.from_numpy(self._was_over).to(words.device)
        totals[waiting, 0], words[waiting, 0] = 0, self._eos
        return totals, words, parents

    def keep(self, ended: list[list[Hypothesis]], finalized: list[list[Hypothesis]], finished: list[bool]) -> list[int]:
        """The places in the batch of the sentences that now leave it."""
        for sentence in self._sentences[~self._was_over]:
            ranked = sorted(finalized[sentence] + ended[sentence], key=lambda each: -float(each["score"]))
            finalized[sentence] = ranked[: self._beams]
        leaving, stays = np.flatnonzero(self._is_over), ~self._is_over
        for sentence in self._sentences[leaving]:
            finished[sentence] = True
        self._sentences, self._limits = self._sentences[stays], self._limits[stays]
        self._room, self._best, self._is_over = self._room[stays], self._best[stays], self._is_over[stays]
        return leaving.tolist()
