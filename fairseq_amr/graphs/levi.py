"""The graph that the model reads."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_NODES = 2000
MAX_DEPTH = 200

SENSE_TAG = re.compile(r"(.*[^\W\d].*?)(-\d{2,3})")

# Whether a node attends to its children, and to its parents. It always attends to itself.
SPARSE_SUBGRAPHS = {"connected": (True, True), "default": (True, False), "reverse": (False, True)}


class GraphError(ValueError):
    """One record is not a usable graph. The message is the cause."""


class Placing(NamedTuple):
    """What a graph's file says of its sentence: the tokens, the token of each node that has one, and nodes' tags."""

    tokens: Sequence[str]
    token_of: Mapping[int, int]
    tag_of: Mapping[int, str]


@dataclass(frozen=True)
class LeviGraph:
    """Nodes in depth-first order, and edges that run parent, role, child.

    A label is a role (`:ARG0`), a literal in quotes (`"Paris"`), or a concept or bare constant.
    """

    labels: list[str]
    edges: list[tuple[int, int]]
    placing: Placing = field(default=Placing((), {}, {}), compare=False)

    def written_parents(self) -> dict[int, int]:
        """Each node's parent as written: a role's concept, and for anything else the role just before it."""
        return {child: parent for parent, child in self.edges if is_role(self.labels[child]) or child == parent + 1}

    def concept_count(self) -> int:
        return sum(not is_role(label) for label in self.labels)


def check_limits(nodes: int, depth: int) -> None:
    if nodes > MAX_NODES:
        raise GraphError(f"more than {MAX_NODES:,} nodes")
    if depth > MAX_DEPTH:
        raise GraphError(f"more than {MAX_DEPTH} levels")


def is_role(label: str) -> bool:
    return label.startswith(":")


def is_literal(label: str) -> bool:
    return label.startswith('"')


def label_text(label: str) -> str:
    return label[1:-1] if is_literal(label) else label
