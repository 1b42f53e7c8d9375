"""The graph that the model reads."""

from dataclasses import dataclass

MAX_NODES = 2000
MAX_DEPTH = 200

# Whether a node attends to its children, and to its parents. It always attends to itself.
SPARSE_SUBGRAPHS = {"connected": (True, True), "default": (True, False), "reverse": (False, True)}


class GraphError(ValueError):
    """One record is not a usable graph. The message is the cause."""


@dataclass(frozen=True)
class LeviGraph:
    """Nodes in depth-first order, and edges that run parent, role, child.

    A label is a role (`:ARG0`), a literal in quotes (`"Paris"`), or a concept or bare constant.
    """

    labels: list[str]
    edges: list[tuple[int, int]]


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
