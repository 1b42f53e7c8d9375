"""Pictures of a Levi graph and its subgraphs, as SVG whose labels stay text."""

import html
import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
import networkx
import numpy as np
from matplotlib.figure import Figure

from fairseq_amr.graphs.levi import SPARSE_SUBGRAPHS, LeviGraph, is_role

_MAX_LABELLED_NODES = 60
_COLUMN_INCHES = 0.95
_ROW_INCHES = 0.42


@contextmanager
def svg_style() -> Iterator[None]:
    """Users' labels are never read as mathematics, and the browser's fonts draw them."""
    style: Any = {"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": "fairseq-amr", "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def to_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", bbox_inches="tight", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"])
    )
    return text.getvalue()[text.getvalue().index("<svg") :]


def draw_graph(graph: LeviGraph, with_subgraphs: bool = False, words: Mapping[int, str] | None = None) -> str:
    """`words` are those that nodes are anchored to."""
    places = _tree_layout(graph)
    width, depth = np.max(list(places.values()), axis=0) + 1
    size = width * _COLUMN_INCHES, depth * _ROW_INCHES
    with svg_style():
        if not with_subgraphs:
            figure = Figure(figsize=size)
            _draw_nodes(figure.add_axes((0, 0, 1, 1)), graph, places, words or {})
            return to_svg(figure)
        side = 1.6 + 0.16 * min(len(graph.labels), _MAX_LABELLED_NODES)
        figure = Figure(figsize=(max(size[0], 2 * side), size[1] + 2 * side), layout="constrained")
        grid = figure.add_gridspec(2, height_ratios=[size[1], 2 * side])
        top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        _draw_nodes(top.subplots(), graph, places, words or {})
        bottom.suptitle("In each subgraph, a row's node attends to the marked columns")
        for axes, (name, allowed) in zip(bottom.subplots(2, 2).flat, subgraph_masks(graph).items(), strict=True):
            _draw_mask(axes, name, allowed, graph.labels)
        return to_svg(figure)


def draw_attention(words: list[str], graph: LeviGraph, weights: Any) -> str:
    """`weights` is [words, nodes]. Roles that draw no attention are left out."""
    shown = [node for node, label in enumerate(graph.labels) if not is_role(label) or weights[:, node].any()]
    with svg_style():
        figure = Figure(figsize=(1.5 + 0.25 * len(shown), 1.5 + 0.25 * len(words)))
        axes = figure.subplots()
        axes.pcolormesh(np.arange(len(shown)), np.arange(len(words)), weights[:, shown], cmap="Blues", vmin=0)
        axes.set_xticks(range(len(shown)), [_shown(graph.labels[node]) for node in shown], rotation=90)
        axes.set_yticks(range(len(words)), list(map(_shown, words)))
        axes.invert_yaxis()
        axes.xaxis.tick_top()
        return to_svg(figure)


def page_of(title: str, picture: str) -> str:
    title = html.escape(title.encode(errors="replace").decode())
    return (
        f'<!doctype html><meta charset="utf-8"><title>{title}</title>'
        f'<body style="font-family: sans-serif"><h3 dir="auto">{title}</h3>{picture}</body>'
    )


def subgraph_masks(graph: LeviGraph) -> dict[str, Any]:
    size = len(graph.labels)
    down = np.zeros((size, size), dtype=bool)
    for edge in graph.edges:
        down[edge] = True
    sparse = {
        name: np.eye(size, dtype=bool) | (down & to_child) | (down.T & to_parent)
        for name, (to_child, to_parent) in SPARSE_SUBGRAPHS.items()
    }
    return {"fully connected": np.ones_like(down), **sparse}


def _tree_layout(graph: LeviGraph) -> dict[int, tuple[float, float]]:
    """Leaves side by side, and every other node above the middle of its children."""
    parent_of, nodes = graph.written_parents(), range(len(graph.labels))
    depth = [0] * len(nodes)
    children: list[list[int]] = [[] for _ in nodes]
    for child, parent in sorted(parent_of.items()):
        depth[child] = depth[parent] + 1
        children[parent].append(child)
    across = {leaf: float(column) for column, leaf in enumerate(node for node in nodes if not children[node])}
    for node in reversed(nodes):
        if children[node]:
            across[node] = (across[children[node][0]] + across[children[node][-1]]) / 2
    return {node: (across[node], depth[node]) for node in nodes}


def _shown(label: str) -> str:
    label = "".join(each if each.isprintable() else " " for each in label) or "(no graph)"
    return label if len(label) <= 18 else f"{label[:17]}…"


def _draw_nodes(axes: Any, graph: LeviGraph, places: dict[int, tuple[float, float]], words: Mapping[int, str]) -> None:
    network, parent_of = networkx.DiGraph(graph.edges), graph.written_parents()
    network.add_nodes_from(places)
    written = [(parent, child) for parent, child in graph.edges if parent_of.get(child) == parent]
    reentrant = sorted(set(graph.edges) - set(written))
    networkx.draw_networkx_edges(network, places, written, edge_color="#888", arrows=False, ax=axes)
    networkx.draw_networkx_edges(
        network, places, reentrant, edge_color="#c2410c", style="--", connectionstyle="arc3,rad=0.25", ax=axes
    )
    for roles, colour in ((False, "#dbeafe"), (True, "white")):
        labels = {node: _shown(label) for node, label in enumerate(graph.labels) if is_role(label) == roles}
        box = {"boxstyle": "round", "facecolor": colour, "edgecolor": "none"}
        networkx.draw_networkx_labels(network, places, labels, font_size=9, bbox=box, clip_on=False, ax=axes)
    for node, word in words.items():
        style = {"ha": "center", "va": "top", "color": "#15803d", "style": "italic", "fontsize": 8}
        axes.annotate(_shown(word), places[node], (0, -8), textcoords="offset points", annotation_clip=False, **style)
    width, depth = np.max(list(places.values()), axis=0)
    axes.set(xlim=(-0.5, width + 0.5), ylim=(depth + 0.5, -0.5))
    axes.set_axis_off()


def _draw_mask(axes: Any, name: str, allowed: Any, labels: list[str]) -> None:
    axes.imshow(allowed, cmap="Blues", vmin=0, vmax=1.4, interpolation="none")
    axes.set_title(name)
    if len(labels) <= _MAX_LABELLED_NODES:
        shown = list(map(_shown, labels))
        axes.set_xticks(range(len(labels)), shown, rotation=90, fontsize=7)
        axes.set_yticks(range(len(labels)), shown, fontsize=7)
