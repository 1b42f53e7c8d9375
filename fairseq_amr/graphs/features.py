"""Groups sentences by what their graphs are like, to show where a graph matters."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.graphs.levi import LeviGraph, label_text

_NEGATING_ROLES = (":polarity", ":neg", ":advmod:neg")
_NEGATING_WORDS = ("not", "n't", "n’t", "never")


def graph_groups(graphs: Iterable[LeviGraph | None]) -> dict[str, NDArray[np.int64]]:
    """The positions of the sentences in each group. A sentence without a graph is in none."""
    groups: dict[tuple[int, int, str], list[int]] = defaultdict(list)
    for position, graph in enumerate(graphs):
        if graph and graph.labels != [""]:
            for kind, (rank, name) in enumerate(_describe(graph)):
                groups[kind, rank, name].append(position)
    return {key[2]: np.array(groups[key]) for key in sorted(groups)}


def _describe(graph: LeviGraph) -> list[tuple[int, str]]:
    labels, depths, parent_of = graph.labels, [0] * len(graph.labels), graph.written_parents()
    for child, parent in sorted(parent_of.items()):
        depths[child] = depths[parent] + 1
    reentrant = len(parent_of) < len(graph.edges)
    negated = any(
        label.lower() in _NEGATING_ROLES or label_text(label).lower() in _NEGATING_WORDS for label in labels
    ) or any("Polarity=Neg" in tag for tag in graph.placing.tag_of.values())
    return [
        _band(graph.concept_count(), [5, 10, 20], "concepts"),
        _band(max(depths) // 2 + 1, [2, 4, 6], "levels"),
        (reentrant, "with re-entrancy" if reentrant else "without re-entrancy"),
        (negated, "with negation" if negated else "without negation"),
    ]


def _band(value: int, edges: list[int], unit: str) -> tuple[int, str]:
    rank = sum(value > edge for edge in edges)
    low = edges[rank - 1] + 1 if rank else 1
    return rank, f"{low}-{edges[rank]} {unit}" if rank < len(edges) else f"{low}+ {unit}"
