"""Translate raw text with an exported model: one line out for each line in."""

import argparse
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq_amr import plugin
from fairseq_amr.cli import flags
from fairseq_amr.errors import UserError
lazy from fairseq_amr.data.staging import refuse_inputs
lazy from fairseq_amr.progress import progress_bar
lazy from fairseq_amr.search.generator import length_limit
lazy from fairseq_amr.serving import input_windows
lazy from fairseq_amr.serving.results import Result, SearchOptions
lazy from fairseq_amr.serving.translator import Translator
lazy from fairseq_amr.speed.allocator import keep_freed_memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a folder from `fairseq-amr export`")
    parser.add_argument("--input", type=flags.input_file, metavar="FILE", help="default: standard input")
    graphs = parser.add_mutually_exclusive_group()
    graphs.add_argument("--graphs", type=Path, metavar="FILE", help="the input's graphs")
    graphs.add_argument(
        "--parser", metavar="MODEL", help="parse the input with this (default: that of `prepare --parser`)"
    )
    graphs.add_argument("--no-graphs", action="store_true", help="give every sentence the placeholder")
    parser.add_argument("--beam", type=flags.positive, metavar="N", help="default: 5")
    parser.add_argument("--nbest", type=flags.positive, metavar="N", help="print line number, score and text, N times")
    parser.add_argument("--lenpen", type=float, metavar="X", help="above 1 favours longer output (default: 1)")
    parser.add_argument("--max-len-a", type=float, metavar="A", help="output limit: A * source + B pieces (default: 2)")
    parser.add_argument("--max-len-b", type=int, metavar="B", help="default: 200, with A = 0 if only B is given")
    parser.add_argument("--output-format", choices=["text", "conllu"], default="text", help="conllu needs a tree model")
    flags.add_precision(parser)
    parser.add_argument("--no-split", dest="split", action="store_false", help="never cut a line into sentences")
    parser.add_argument("--cpu", action="store_true", help="do not use a GPU")
    parser.add_argument("--max-tokens", type=flags.positive, metavar="N", help="source pieces a batch (default: 4096)")
    parser.add_argument("--batch-size", type=flags.positive, metavar="N", help="sentences a batch (default: 256)")
    parser.add_argument(
        "--buffer-size", type=flags.positive, metavar="N", help="lines read at once (default: 5000, or 1 when typing)"
    )
    parser.add_argument("--no-acceleration", action="store_true", help="run the model in plain torch")
    flags.add_user_dir(parser)
    flags.add_alignment(parser)


def run(args: argparse.Namespace) -> None:
    plugin.load_extension(args.user_dir)
    refuse_inputs([1], [args.input or 0, args.graphs])
    args.max_len_a, args.max_len_b = length_limit(args.max_len_a, args.max_len_b)
    given = {field.name: vars(args)[field.name] for field in dataclasses.fields(SearchOptions)}
    options = SearchOptions(**{name: value for name, value in given.items() if value is not None})
    translator = Translator.load(
        args.model, args.precision, "cpu" if args.cpu else None, not args.no_acceleration, args.parser
    )
    if not args.no_acceleration:
        keep_freed_memory(translator.model)
    if args.output_format == "conllu" and not translator.folder.data.has_tree_targets:
        raise UserError("--output-format conllu needs a model trained on a folder made with --target-tree.")
    number = left_out = 0
    with progress_bar("translating", "lines") as bar:
        for lines, graphs in _windows(translator, args):
            for result in translator.search_parsed(lines, graphs, options, bar.update):
                number += 1
                if result.problem:
                    left_out += not result.translations
                    bar.write(f"Line {number} {result.problem}.", file=sys.stderr)
                sys.stdout.buffer.write(_formatted(result, number, args).encode())
            sys.stdout.flush()
    if left_out:
        raise UserError(f"{left_out:,} of {number:,} lines are not translated, and are empty in the output.")
    flags.note(f"Translated {number:,} lines.")


def _windows(translator: Translator, args: argparse.Namespace) -> Iterator[Any]:
    size = args.buffer_size or (1 if args.input is None and sys.stdin.isatty() else 5000)
    if translator.graph_format == "none" and (args.graphs or args.parser):
        flags.note("This model reads text alone, so the graphs are not used.")
    if translator.graph_format == "none" or args.no_graphs:
        return input_windows.without_graphs(args.input, size)
    if args.graphs:
        return input_windows.with_graph_file(
            translator, args.input, args.graphs, flags.alignment_from(args), size, flags.note
        )
    if translator.parser:
        return input_windows.for_the_parser(args.input, size)
    raise UserError(f"This model reads {translator.graph_format} graphs. Pass --graphs, --parser or --no-graphs.")


def _formatted(result: Result, number: int, args: argparse.Namespace) -> str:
    if args.output_format == "conllu":
        trees = [f"# score = {each.score:.4f}\n{each.conllu}" for each in result.translations] or ["# text ="]
        return "".join(
            f"# sent_id = {number}{f'.{rank}' * (rank > 1)}\n{tree}\n\n" for rank, tree in enumerate(trees, 1)
        )
    if (args.nbest or 1) == 1:
        return f"{result.text}\n"
    return "".join(f"{number}\t{each.score:.4f}\t{each.text}\n" for each in result.translations) or f"{number}\t\t\n"
