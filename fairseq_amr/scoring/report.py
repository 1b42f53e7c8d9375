"""One self-contained page that compares systems."""

import html
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sacrebleu.metrics import CHRF

from fairseq_amr.graphs.drawing import draw_graph, svg_style, to_svg
from fairseq_amr.graphs.levi import LeviGraph
from fairseq_amr.scoring import tables
from fairseq_amr.scoring.comparison import Comparison

# fairseq turns on INFO for every logger, and matplotlib then remarks that "1-10" could be a date.
logging.getLogger("matplotlib").setLevel(logging.WARNING)

# A named line: its x and y values.
Series = tuple[str, Sequence[Any], Sequence[float]]

_EXAMPLES_EACH_WAY = 5
_MAX_DRAWN_NODES = 150
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Translation report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2937; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #e5e7eb; vertical-align: top; text-align: left }
svg { max-width: 100%; height: auto }
.plots, .example { display: flex; flex-wrap: wrap; gap: 1rem 2rem; margin-top: 1rem; align-items: start }
.example { border-top: 2px solid #9ca3af; padding: .8rem 0 }
.example > * { flex: 1 1 26rem; min-width: 0 }
.example th { min-width: 7rem; overflow-wrap: anywhere }
.example td[dir] { width: 100% }
small { color: #6b7280 }
</style>
<h1>Translation report</h1>
"""


def build_report(
    comparison: Comparison,
    graph_of: Callable[[int], LeviGraph | None] | None = None,
    opening: str = "",
    by_graph: Sequence[tables.Table] = (),
) -> str:
    """`graph_of` takes a sentence's position from 0. `opening` is HTML."""
    parts = [_HEAD, opening, "<h2>Scores</h2>", tables.score_table(comparison).render("html")]
    if "bleu" in comparison.signatures:
        bins = list(comparison.length_bins)
        series: list[Series] = [(system.name, bins, system.bleu_by_length) for system in comparison.systems]
        plots = _interval_plot(comparison) + line_plot(series, "words in the sentence", "BLEU", marker="o")
        parts += [f'<div class="plots">{plots}</div>', tables.length_table(comparison).render("html")]
    parts += [table.render("html") for table in by_graph]
    parts.append(f"<small>{tables.render_signatures(comparison, 'html')}</small>")
    return "\n".join([*parts, *_examples(comparison, graph_of), "</html>\n"])


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(len(_HEAD))
    return start.startswith(b"<!doctype html>") and b"<title>Translation report</title>" in start


def line_plot(series: list[Series], x_label: str, y_label: str, marker: str = "") -> str:
    """Lines of one name share a colour."""
    with svg_style():
        figure = Figure(figsize=(5.2, 3.2))
        axes = figure.subplots()
        colours = {name: f"C{number}" for number, name in enumerate(dict.fromkeys(name for name, _, _ in series))}
        lines = {name: axes.plot(x, y, marker=marker, color=colours[name])[0] for name, x, y in series}
        axes.legend(lines.values(), map(_short, lines), frameon=False)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        return to_svg(figure)


def _short(name: str) -> str:
    return name if len(name) <= 30 else f"…{name[-29:]}"


def _interval_plot(comparison: Comparison) -> str:
    if not comparison.resamples:
        return ""
    systems = comparison.systems
    with svg_style():
        figure = Figure(figsize=(3.6, 0.8 + 0.4 * len(systems)))
        axes = figure.subplots()
        for row, system in enumerate(systems):
            axes.plot(system.intervals["bleu"], [row, row], color=f"C{row}")
            axes.plot(system.scores["bleu"], row, "o", color=f"C{row}")
        axes.set_yticks(range(len(systems)), [_short(system.name) for system in systems])
        axes.set(xlabel="BLEU, with its 95% interval", ylim=(len(systems) - 0.5, -0.5))
        axes.spines[["top", "right"]].set_visible(False)
        return to_svg(figure)


def _examples(comparison: Comparison, graph_of: Callable[[int], LeviGraph | None] | None) -> list[str]:
    """The largest gaps in both directions, so that the page cannot flatter a system."""
    chrf, first = CHRF(), comparison.systems[0].name
    scores = np.array(
        [
            [
                chrf.sentence_score(line, wanted).score
                for line, *wanted in zip(system.outputs, *comparison.references, strict=True)
            ]
            for system in comparison.systems
        ]
    )
    if len(scores) == 1:
        gaps = {"Furthest from the reference": 100 - scores[0]}
    else:
        gaps = {
            f"Where another system most beats {first}": scores[1:].max(0) - scores[0],
            f"Where {first} most beats another system": scores[0] - scores[1:].min(0),
        }
    # Weighted by length, or one-word sentences would fill the list.
    weights = np.sqrt([min(len(line), 120) for line in comparison.references[0]])
    parts = []
    for title, gap in gaps.items():
        rows = [int(row) for row in np.argsort(-gap * weights, kind="stable")[:_EXAMPLES_EACH_WAY] if gap[row] > 0]
        parts += [f"<h2>{html.escape(title)}</h2>"] * bool(rows)
        parts += [
            _example(comparison, row, scores[:, row].tolist(), graph_of(row) if graph_of else None) for row in rows
        ]
    return parts


def _example(comparison: Comparison, row: int, scores: Sequence[float], graph: LeviGraph | None) -> str:
    lines = [("source", comparison.sources[row], f"line {row + 1}")] if comparison.sources else []
    lines += [("reference", wanted[row], "" if lines else f"line {row + 1}") for wanted in comparison.references]
    for system, score in zip(comparison.systems, scores, strict=True):
        lines.append((system.name, system.outputs[row], f"chrF {score:.0f}"))
    cells = "".join(
        f'<tr><th>{html.escape(name)}</th><td dir="auto">{html.escape(text)}</td>'
        f"<td><small>{note.replace(' ', '&nbsp;')}</small></td></tr>"
        for name, text, note in lines
    )
    picture = f"<div>{draw_graph(graph)}</div>" if graph and len(graph.labels) <= _MAX_DRAWN_NODES else ""
    return f'<div class="example"><table>{cells}</table>{picture}</div>'
