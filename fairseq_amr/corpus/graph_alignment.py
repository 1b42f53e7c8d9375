"""A source file and its graph file, checked against each other. Every command that takes both comes here."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.corpus.graph_scan import ScannedGraphs, scan_graphs
from fairseq_amr.data.indexed import Integers
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.clues import CLUE, sentence_clue
from fairseq_amr.graphs.pairing import NO_GRAPH, Listing, Pairer
from fairseq_amr.graphs.records import GraphFile
from fairseq_amr.parallel import chunked, ordered_map
from fairseq_amr.text.lines import read_lines

_DEFAULT_FAILED_SHARE = 0.02
_ALWAYS_TOLERATED = 10
_LISTED_FAILURES = 10


@dataclass(frozen=True)
class AlignOptions:
    """`max_failed` is a share up to 1, and a count above that."""

    match_by_sentence: bool = False
    max_failed: float | None = None
    workers: int = 1

    def allowed_failures(self, lines: int) -> float:
        if self.max_failed is None:
            return max(_ALWAYS_TOLERATED, _DEFAULT_FAILED_SHARE * lines)
        return self.max_failed * lines if self.max_failed <= 1 else self.max_failed


@dataclass(frozen=True)
class AlignedGraphs:
    source: Path
    scanned: ScannedGraphs
    graph_of_line: Integers
    failed_lines: Integers
    inexact: int

    def failures(self) -> list[tuple[str, str]]:
        """The place and the cause of each failed graph."""
        found = []
        for line, graph in zip(self.failed_lines.tolist(), self.graph_of_line[self.failed_lines].tolist(), strict=True):
            if graph == NO_GRAPH:
                found.append((f"{self.source}:{line + 1}", "no graph carries this sentence"))
            else:
                failure = self.scanned.failures[graph]
                found.append((f"{self.scanned.file.path}:{failure.line} (sentence {line + 1})", failure.cause))
        return found

    def summary(self) -> str:
        failures = self.failures()
        lines = [f"{self.scanned.file.path}: graphs for {len(self.graph_of_line):,} lines, {len(failures):,} failed"]
        if self.inexact:
            lines[0] += f", {self.inexact:,} with a sentence that is close to its line but not the same"
        lines += [f"  {place}: {cause}" for place, cause in failures[:_LISTED_FAILURES]]
        if len(failures) > _LISTED_FAILURES:
            causes = Counter(cause.split(":")[0] for _, cause in failures)
            lines.append("  in all: " + "; ".join(f"{cause} ({count:,})" for cause, count in causes.most_common()))
            lines.append(f"  `fairseq-amr inspect {self.scanned.file.path}` lists every graph that does not parse")
        return "\n".join(lines)


def align_graphs(source: Path, file: GraphFile, store: Path, options: AlignOptions) -> AlignedGraphs:
    scanned = scan_graphs(file, store, options.workers)
    if scanned.failed.all():
        for record in islice(file.records(), 10):
            record.refuse_other_kind(file.notation, file.path)
    clues_of = partial(_line_clues, not scanned.clues["loose"].all())
    lines = np.concatenate([np.empty(0, CLUE), *ordered_map(clues_of, chunked(read_lines(source)), options.workers)])
    pairer = Pairer(
        Listing(source, partial(read_lines, source), lines),
        Listing(file.path, file.records, scanned.clues),
        scanned.failed,
    )
    pairing = pairer.by_sentence() if options.match_by_sentence else pairer.in_order()
    lacks_graph = np.append(scanned.failed, True)[pairing.graph_of_line]
    failed_lines = np.flatnonzero(lacks_graph & ~lines["blank"])
    aligned = AlignedGraphs(source, scanned, pairing.graph_of_line, failed_lines, pairing.inexact)
    if len(failed_lines) > options.allowed_failures(len(lines)):
        raise UserError(
            f"Too many graphs failed ({len(failed_lines) / len(lines):.1%}). Mend them, or raise --max-failed "
            f"to give those sentences the placeholder.\n{aligned.summary()}"
        )
    return aligned


def _line_clues(with_stems: bool, lines: list[str]) -> NDArray[Any]:
    return np.array([sentence_clue(line, with_stems) for line in lines], CLUE)
