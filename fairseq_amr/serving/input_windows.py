"""Translates a stream of any length, a window of lines at a time."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from fairseq_amr.corpus.graph_alignment import AlignOptions, align_graphs
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.levi import LeviGraph
from fairseq_amr.graphs.records import GraphFile, format_by_ending
from fairseq_amr.parallel import chunked
from fairseq_amr.serving.translator import Translator
from fairseq_amr.text.lines import read_lines, rereadable

Window = tuple[list[str], Sequence[LeviGraph | None] | None]
Report = Callable[[str], None]


def without_graphs(source: Path | None, size: int) -> Iterator[Window]:
    return ((lines, [None] * len(lines)) for lines in chunked(read_lines(source), size))


def for_the_parser(source: Path | None, size: int) -> Iterator[Window]:
    return ((lines, None) for lines in chunked(read_lines(source), size))


def with_graph_file(
    translator: Translator, source: Path | None, graphs: Path, options: AlignOptions, size: int, report: Report
) -> Iterator[Window]:
    """Both files are checked to their ends before the first line is translated."""
    if format_by_ending(graphs) == "conllu" != translator.graph_format:
        raise UserError(f"The model was trained on {translator.graph_format} graphs, and {graphs} gives conllu graphs.")
    with rereadable(source) as text, rereadable(graphs) as path, tempfile.TemporaryDirectory() as scratch:
        aligned = align_graphs(text, GraphFile.open(path, translator.graph_format), Path(scratch, "graphs"), options)
        report(aligned.summary())
        parsed = chain.from_iterable(aligned.scanned.stored(aligned.graph_of_line))
        yield from zip(chunked(read_lines(text), size), chunked(parsed, size), strict=True)
