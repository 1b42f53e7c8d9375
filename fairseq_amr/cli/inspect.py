"""Count, check and draw the graphs in a file or a data folder."""

import argparse
import json
from pathlib import Path
from typing import Any

from fairseq_amr.cli import flags
lazy from fairseq_amr.corpus import statistics
lazy from fairseq_amr.data.folder import DataFolder
lazy from fairseq_amr.data.staging import write_whole
lazy from fairseq_amr.graphs.drawing import draw_graph, page_of
lazy from fairseq_amr.graphs.records import GraphFile
lazy from fairseq_amr.text.lines import rereadable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="FILE_OR_FOLDER")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--graph-format", choices=["amr", "conllu"], help="default: by the file's content")
    parser.add_argument("--data", type=Path, metavar="DIR", help="count a file's symbols that this folder lacks")
    parser.add_argument("--draw", type=flags.positive, metavar="N", help="draw the N-th graph and its subgraphs")
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="the picture, .html or .svg (default: graph-N.html)"
    )
    parser.add_argument("--split", default="train", help="the folder's split to draw from (default: train)")
    parser.add_argument("--overwrite", action="store_true", help="replace the picture")
    flags.add_languages(parser)
    flags.add_workers(parser)


def run(args: argparse.Namespace) -> None:
    if args.path.is_dir():
        folder = DataFolder.open(args.path, args.source_lang, args.target_lang)
        if args.draw:
            where = folder, args.split, args.draw
            return _draw(*statistics.graph_in_folder(*where), statistics.anchored_words_in_folder(*where), args)
        found = statistics.inspect_folder(folder)
        lines = [line for split, facts in found["splits"].items() for line in _split_lines(split, facts)]
    else:
        with rereadable(args.path) as path:
            file = GraphFile.open(path, args.graph_format)
            if args.draw:
                drawn = statistics.graph_in_file(file, args.draw)
                return _draw(*drawn, statistics.anchored_words(*drawn), args)
            vocabulary = args.data and DataFolder.open(args.data, args.source_lang, args.target_lang).vocabulary
            found = statistics.inspect_file(file, vocabulary, args.workers)
        failures = ("  {}:{line} (graph {position}): {cause}".format(args.path, **each) for each in found["failures"])
        lines = [*_graph_lines(found), *failures]
    print(json.dumps(found) if args.json else "\n".join(lines))


def _split_lines(split: str, facts: dict[str, Any]) -> list[str]:
    lines = [f"{language}: tokens a sentence: {_sizes(side)}" for language, side in facts["text"].items()]
    if "graphs" in facts:
        lines += _graph_lines(facts)
    return [f"{split}: {facts['sentences']:,} sentences", *(f"  {line}" for line in lines)]


def _graph_lines(facts: dict[str, Any]) -> list[str]:
    counts = f"{facts['graphs']:,} graphs, {len(facts['failed']):,} failed, {facts['nodes']:,} nodes"
    lines = [counts, f"nodes a graph: {_sizes(facts)}"] if facts["sizes"] else [counts]
    if facts["anchored"] is not None:
        lines.append(f"{facts['anchored']:.1%} of the nodes other than roles are anchored to words")
    return lines


def _sizes(facts: dict[str, Any]) -> str:
    sizes = ", ".join(f"{name} {value}" for name, value in facts["sizes"].items())
    return sizes if facts["unknown_rate"] is None else f"{sizes}; {facts['unknown_rate']:.2%} unknown symbols"


def _inputs(args: argparse.Namespace) -> list[Path]:
    return list(args.path.iterdir()) if args.path.is_dir() else [args.path]


def _draw(sentence: str, graph: Any, words: dict[int, str], args: argparse.Namespace) -> None:
    output = flags.new_file(args.output or Path(f"graph-{args.draw}.html"), args.overwrite, _inputs(args))
    picture = draw_graph(graph, with_subgraphs=True, words=words)
    write_whole(output, picture if output.suffix == ".svg" else page_of(sentence or f"Graph {args.draw}", picture))
    flags.note(f"Wrote {output}")
