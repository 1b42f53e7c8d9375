"""Translate one sentence, and draw which nodes of its graph each output word attended to."""

import argparse
from pathlib import Path

from fairseq_amr import plugin
from fairseq_amr.cli import flags
from fairseq_amr.errors import UserError
lazy from fairseq_amr.data.staging import write_whole
lazy from fairseq_amr.graphs.drawing import draw_attention, page_of
lazy from fairseq_amr.graphs.pairing import parse_in_step
lazy from fairseq_amr.serving.node_attention import node_attention
lazy from fairseq_amr.serving.translator import Translator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("sentence", metavar="SENTENCE")
    graphs = parser.add_mutually_exclusive_group()
    graphs.add_argument("--graph", metavar="TEXT", help="its graph")
    graphs.add_argument("--parser", metavar="MODEL", help="parse it with this (default: that of `prepare --parser`)")
    parser.add_argument("--output", type=Path, default=Path("attention.html"), metavar="FILE", help=".html or .svg")
    parser.add_argument("--overwrite", action="store_true", help="replace the picture")
    flags.add_user_dir(parser)


def run(args: argparse.Namespace) -> None:
    plugin.load_extension(args.user_dir)
    translator = Translator.load(args.model, parser=args.parser)
    output = flags.new_file(args.output, args.overwrite, args.model.iterdir())
    if translator.graph_format == "none" or not (args.graph or translator.parser):
        raise UserError("This needs a model that reads graphs, and --graph or --parser.")
    if len(translator.tokens(args.sentence)) > translator.model.max_positions()[0]:
        raise UserError("The sentence is longer than the model takes.")
    lines = [args.sentence]
    [graph], failures = (
        parse_in_step(lines, [args.graph], translator.graph_format) if args.graph else translator.parse(lines)
    )
    if graph is None:
        raise UserError(f"The sentence has no graph: {failures.get(0, 'it is blank')}.")
    found = node_attention(translator, args.sentence, graph)
    picture = draw_attention(found.words, graph, found.weights)
    write_whole(output, picture if output.suffix == ".svg" else page_of(args.sentence, picture))
    print(found.translation)
    flags.note(f"Wrote {output}")
