"""BLEU within groups of sentences, and each system's gap to the first there."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.scoring.comparison import Statistics, bootstrap
from fairseq_amr.scoring.metrics import Metric
from fairseq_amr.scoring.tables import Table

_MOST_RESAMPLES = 1000


@dataclass(frozen=True)
class Breakdown:
    """`groups` has a record for each group. Its intervals are of the first system's BLEU, and of the others' gaps."""

    systems: list[str]
    groups: list[dict[str, Any]]

    @classmethod
    def of(
        cls,
        systems: list[str],
        bleu: Metric,
        statistics: Statistics,
        groups: dict[str, NDArray[np.int64]],
        resamples: int,
    ) -> Breakdown:
        records = []
        for name, rows in groups.items():
            own, intervals = statistics[:, rows], None
            if resamples:
                drawn = bootstrap(bleu, own, min(resamples, _MOST_RESAMPLES))
                drawn[1:] -= drawn[0]
                intervals = np.percentile(drawn, [2.5, 97.5], axis=1).T.tolist()
            scores = [bleu.score(totals) for totals in own.sum(1).tolist()]
            records.append({"group": name, "sentences": len(rows), "bleu": scores, "intervals": intervals})
        return cls(systems, records)

    def table(self) -> Table:
        rows = []
        for group in self.groups:
            first, *others = group["bleu"]
            cells = [f"{first:.1f}", *(f"{score - first:+.1f}" for score in others)]
            spreads = [f" ± {(high - low) / 2:.1f}" for low, high in group["intervals"] or []] or [""] * len(cells)
            rows.append([group["group"], f"{group['sentences']:,}", *map(str.__add__, cells, spreads, strict=True)])
        caption = (
            "BLEU by the source's graph. Other systems show their gap to the first, and ± is half a 95% interval. "
            "Among this many groups, a gap may leave its interval by chance."
        )
        return Table(caption, ["graph", "sentences", *self.systems], rows)
