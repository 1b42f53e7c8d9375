"""Decides which graph belongs to which line, or refuses: a silent shift is the worst fault there is."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.errors import UserError
from fairseq_amr.graphs.clues import CLUE, graph_clue, loose_text, sentence_clue
from fairseq_amr.graphs.levi import GraphError, LeviGraph
from fairseq_amr.graphs.overlap import first_shift
from fairseq_amr.graphs.records import Record, is_linearized, record_from_text
from fairseq_amr.text.lines import carriage_return_hint, is_blank

Indices = NDArray[np.int64]

NO_GRAPH = -1
_NEARBY_LINES = 50
_CLOSE = 0.8
_COMPARED_CHARACTERS = 2000


@dataclass(frozen=True)
class Pairing:
    graph_of_line: Indices
    inexact: int = 0


@dataclass(frozen=True)
class Listing[Item]:
    """Lines or records: their clues, and a way to read the few that need a closer look."""

    name: Path | str
    read: Callable[[], Iterable[Item]]
    clues: NDArray[Any]


class Pairer:
    def __init__(self, text: Listing[str], records: Listing[Record], failed: NDArray[np.bool_]) -> None:
        self.text, self.lines = text, text.clues
        self.records, self.graphs = records, records.clues
        self.failed = failed

    def in_order(self) -> Pairing:
        all_lines, all_graphs = np.arange(len(self.lines)), np.arange(len(self.graphs))
        readings = [
            (lines, graphs)
            for lines in (all_lines, all_lines[~self.lines["blank"]])
            for graphs in (all_graphs, all_graphs[~self.graphs["blank"]])
        ]
        for lines, graphs in readings:
            if len(lines) == len(graphs):
                parting, inexact = self._first_parting(lines, graphs)
                if parting is not None:
                    raise UserError(
                        f"{self.records.name} is out of step with {self.text.name}. "
                        + self._describe(lines[parting], graphs[parting])
                    )
                graph_of_line = np.full(len(self.lines), NO_GRAPH)
                graph_of_line[lines] = graphs
                return Pairing(graph_of_line, inexact)
        raise UserError(self._count_message([readings[0], readings[-1]]))

    def by_sentence(self) -> Pairing:
        if not self.graphs["loose"].any():
            raise UserError(
                f"--match-by-sentence needs graphs that carry their sentence, and {self.records.name} "
                "has no '# ::snt', '# ::tok' or '# text' line."
            )
        graph_of_line = np.full(len(self.lines), NO_GRAPH)
        unused = np.ones(len(self.graphs), dtype=bool)
        # Exact text first, so that "Go." and "Go?" each get their own graph.
        for key in ("exact", "loose"):
            lines = np.flatnonzero((graph_of_line == NO_GRAPH) & ~self.lines["blank"])
            graphs = np.flatnonzero(unused)
            lines_hit, graphs_hit = _match_in_turn(self.lines[key][lines], self.graphs[key][graphs])
            graph_of_line[lines[lines_hit]] = graphs[graphs_hit]
            unused[graphs[graphs_hit]] = False
        if unused.all() and not self.lines["blank"].all():
            raise UserError(f"No graph in {self.records.name} carries a sentence of {self.text.name}.")
        return Pairing(graph_of_line)

    def _first_parting(self, lines: Indices, graphs: Indices) -> tuple[int | None, int]:
        """The first of these pairs that is wrong, and how many were close but inexact."""
        line_keys, graph_keys = self.lines["loose"][lines], self.graphs["loose"][graphs]
        differing = np.flatnonzero((graph_keys != 0) & (graph_keys != line_keys))
        claims_another_line = np.isin(graph_keys[differing], line_keys[differing])
        texts = zip(pick(self.text.read(), lines[differing]), pick(self.records.read(), graphs[differing]), strict=True)
        for pair, claims, (line, record) in zip(differing, claims_another_line, texts, strict=True):
            nearby = self.lines["loose"][max(0, lines[pair] - _NEARBY_LINES) : lines[pair] + _NEARBY_LINES]
            if claims or graph_keys[pair] in nearby:
                return int(pair), 0
            # A failed graph becomes the placeholder whatever its sentence says.
            if not self.failed[graphs[pair]] and not _are_close(line, record.sentence or ""):
                return int(pair), 0
        if graph_keys.all():
            return None, len(differing)
        return first_shift(self.graphs["stems"][graphs], self.lines["stems"][lines]), len(differing)

    def _describe(self, line: int, graph: int) -> str:
        [text] = pick(self.text.read(), [line])
        [record] = pick(self.records.read(), [graph])
        place = f"graph {graph + 1}" + (f" ({Path(self.records.name).name}:{record.line})" if record.line else "")
        if record.sentence is None:
            return (
                f"They part near line {line + 1}: from {place} on, concepts do not fit their sentences. "
                "Look there for a missing or extra graph, or parse the text again."
            )
        return (
            f"They part at line {line + 1}, which is {text[:100]!r}, while {place} is for "
            f"{record.sentence[:100]!r}. If graphs are missing or in another order, pass --match-by-sentence."
        )

    def _count_message(self, readings: list[tuple[Indices, Indices]]) -> str:
        message = (
            f"{self.text.name} has {len(self.lines):,} lines but {self.records.name} has {len(self.graphs):,} graphs. "
        )
        if len(self.graphs) and self.failed.all():
            return message + "None of them parses: is it a graph file, in UTF-8?"
        partings = []
        for lines, graphs in readings:
            common = min(len(lines), len(graphs))
            parting, _ = self._first_parting(lines[:common], graphs[:common])
            if parting is not None:
                partings.append((lines[parting], graphs[parting]))
            elif self.graphs["loose"].any():
                line = lines[common] if common < len(lines) else len(self.lines)
                return message + (
                    f"They part at line {line + 1}, where one file ends. "
                    "To pair what is there, pass --match-by-sentence."
                )
        advice = self._describe(*max(partings)) if partings else "Each line needs one graph, in order."
        return message + advice + carriage_return_hint(self.text.name, self.text.read())


def parse_in_step(
    lines: list[str], texts: list[str | None], graph_format: str
) -> tuple[list[LeviGraph | None], dict[int, str]]:
    """Graphs handed over one by one, checked as a file's are. Also gives the cause of each failure."""
    if len(lines) != len(texts):
        raise UserError(f"There are {len(lines):,} sentences but {len(texts):,} graphs.")
    records = [record_from_text(text or "") for text in texts]
    graphs: list[LeviGraph | None] = [None] * len(lines)
    failures = {}
    for index, record in enumerate(records):
        if texts[index] is not None and not is_blank(lines[index]):
            notation = "linearized" if graph_format == "amr" and is_linearized(record.body) else graph_format
            try:
                graphs[index] = record.parse(notation)
            except GraphError as error:
                record.refuse_other_kind(notation, "the input")
                failures[index] = str(error)
    line_clues = np.array([sentence_clue(line, with_stems=True) for line in lines], CLUE)
    graph_clues = np.array(list(map(graph_clue, records, graphs, strict=True)), CLUE)
    text, listed = (
        Listing("the sentences", lines.copy, line_clues),
        Listing("The list of graphs", records.copy, graph_clues),
    )
    Pairer(text, listed, np.array([graph is None for graph in graphs])).in_order()
    return graphs, failures


def pick[Item](items: Iterable[Item], positions: Iterable[int]) -> Iterator[Item]:
    """The items at rising positions."""
    numbered = enumerate(items)
    for wanted in positions:
        yield next(item for position, item in numbered if position == wanted)


def _are_close(line: str, sentence: str) -> bool:
    first, second = (loose_text(text)[:_COMPARED_CHARACTERS] for text in (line, sentence))
    return SequenceMatcher(None, first, second, autojunk=False).ratio() >= _CLOSE


def _match_in_turn(wanted: NDArray[np.uint64], offered: NDArray[np.uint64]) -> tuple[Indices, Indices]:
    """Pairs the n-th occurrence of a key on one side with its n-th occurrence on the other."""
    wanted_order, offered_order = np.argsort(wanted, kind="stable"), np.argsort(offered, kind="stable")
    wanted, offered = wanted[wanted_order], offered[offered_order]
    turn = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    place = np.searchsorted(offered, wanted) + turn
    hit = place < np.searchsorted(offered, wanted, side="right")
    return wanted_order[hit], offered_order[place[hit]]
