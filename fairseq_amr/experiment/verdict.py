"""Whether the graph helped: a win must hold over test sentences, and over seeds."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.stats import ttest_ind_from_stats

from fairseq_amr.scoring.tables import format_p

MIN_SEEDS = 3
_SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Contest:
    """BLEU for each seed, of the system with graphs and of a rival. `sentence_p` is from the paired bootstrap."""

    rival: str
    own_bleu: list[float]
    rival_bleu: list[float]
    sentence_p: float

    @property
    def gap(self) -> float:
        return float(np.mean(self.own_bleu) - np.mean(self.rival_bleu))

    @property
    def seed_p(self) -> float | None:
        """Welch's two-sided t-test."""
        sides = self.own_bleu, self.rival_bleu
        if min(map(len, sides)) < MIN_SEEDS:
            return None
        if not any(np.ptp(side) for side in sides):
            return float(not self.gap)
        summaries = [value for side in sides for value in (np.mean(side), np.std(side, ddof=1), len(side))]
        return float(ttest_ind_from_stats(*summaries, equal_var=False).pvalue)

    @property
    def is_won(self) -> bool:
        seed_p = self.seed_p
        return seed_p is not None and self.gap > 0 and max(seed_p, self.sentence_p) < _SIGNIFICANT

    def summary(self) -> str:
        over_seeds = "" if self.seed_p is None else f", {format_p(self.seed_p)} over seeds"
        return f"{self.gap:+.1f} BLEU against {self.rival} (p = {format_p(self.sentence_p)} over sentences{over_seeds})"


@dataclass(frozen=True)
class Verdict:
    """`lacking` names the systems without which there can be none."""

    system: str | None
    contests: list[Contest]
    lacking: list[str]

    @property
    def helped(self) -> bool:
        return not self.lacking and bool(self.contests) and all(contest.is_won for contest in self.contests)

    def __str__(self) -> str:
        if self.system is None:
            return "No verdict on the graph: no system here reads one."
        if self.lacking:
            return f"No verdict on the graph: {self.system} would have to beat {' and '.join(self.lacking)}."
        gaps = f"{self.system} is {', '.join(contest.summary() for contest in self.contests)}."
        if self.contests[0].seed_p is None:
            return f"No verdict on the graph: that needs {MIN_SEEDS} seeds. So far, {gaps}"
        return f"{'The graph helped' if self.helped else 'No evidence that the graph helped'}: {gaps}"
