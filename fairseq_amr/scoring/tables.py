"""Tables as text, Markdown, LaTeX or HTML. A cell is text in each, whatever it holds."""

import html
import re
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from fairseq_amr.scoring.comparison import Comparison
from fairseq_amr.scoring.metrics import TITLES

_LATEX_NAMES = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX_ESCAPES = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        **{mark: f"\\text{name}{{}}" for mark, name in _LATEX_NAMES.items()},
        # After a row's end, these would be read as its options.
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
    }
)
_STYLES: dict[str, tuple[str, Any]] = {
    "text": ("simple", str),
    "markdown": ("pipe", lambda text: re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", text)),
    "latex": ("latex_raw", lambda text: text.translate(_LATEX_ESCAPES)),
    "html": ("unsafehtml", html.escape),
}


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]

    def render(self, style: str) -> str:
        layout, escape = _STYLES[style]
        header, *rows = ([escape(_one_line(cell)) for cell in row] for row in (self.header, *self.rows))
        alignment = ["left"] + ["right"] * (len(header) - 1)
        body = tabulate(rows, header, layout, disable_numparse=True, colalign=alignment)
        return f"{render_note(self.caption, style)}\n\n{body}"


def render_note(text: str, style: str) -> str:
    text = _one_line(text)
    if style == "latex":
        return f"% {text}"
    escaped = _STYLES[style][1](text)
    return f"<p>{escaped}</p>" if style == "html" else escaped


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def format_p(p: float | None) -> str:
    return "" if p is None else f"{p:.4f}"


def score_table(comparison: Comparison) -> Table:
    header = ["system"]
    rows = [[system.name] for system in comparison.systems]
    for metric in comparison.signatures:
        tested = metric in comparison.systems[-1].p_values
        header += [TITLES[metric], *["p"] * tested]
        for row, system in zip(rows, comparison.systems, strict=True):
            interval = system.intervals.get(metric)
            row.append(
                f"{system.scores[metric]:.1f}" + (f" ± {(interval[1] - interval[0]) / 2:.1f}" if interval else "")
            )
            row += [format_p(system.p_values.get(metric))] * tested
    for row, system in zip(rows, comparison.systems, strict=True):
        row.append(f"{system.repetition:.2f}")
    caption = f"{len(comparison.references[0]):,} sentences."
    if comparison.resamples:
        caption += f" ± is half the 95% interval over {comparison.resamples:,} resamples."
    if comparison.systems[-1].p_values:
        caption += " p is two-sided paired bootstrap against the first system."
    caption += f" The reference repeats {comparison.reference_repetition:.2f}% of its word pairs."
    return Table(caption, [*header, "repeats %"], rows)


def length_table(comparison: Comparison) -> Table:
    rows = [[system.name, *(f"{bleu:.1f}" for bleu in system.bleu_by_length)] for system in comparison.systems]
    caption = f"BLEU by words in the {'source' if comparison.sources else 'reference'}."
    sizes = ["(sentences)", *map(str, comparison.length_bins.values())]
    return Table(caption, ["system", *comparison.length_bins], [*rows, sizes])


def render_signatures(comparison: Comparison, style: str) -> str:
    notes = [render_note(f"{TITLES[name]}: {text}", style) for name, text in comparison.signatures.items()]
    return ("\n\n" if style == "markdown" else "\n").join(notes)


def render(comparison: Comparison, style: str, by_graph: list[Table]) -> str:
    tables = [score_table(comparison), *([length_table(comparison)] if "bleu" in comparison.signatures else [])]
    return "\n\n".join([*(table.render(style) for table in tables + by_graph), render_signatures(comparison, style)])


def as_json(comparison: Comparison) -> dict[str, Any]:
    metrics = list(comparison.signatures)
    systems = [
        {
            "name": system.name,
            **system.scores,
            **{f"p_{metric}": system.p_values.get(metric) for metric in metrics},
            "intervals": system.intervals,
            "bleu_by_length": dict(zip(comparison.length_bins, system.bleu_by_length, strict=False)),
            "repetition": system.repetition,
        }
        for system in comparison.systems
    ]
    return {
        "systems": systems,
        "sentences": len(comparison.references[0]),
        "sentences_by_length": comparison.length_bins,
        "reference_repetition": comparison.reference_repetition,
        "resamples": comparison.resamples,
        "signatures": comparison.signatures,
    }
