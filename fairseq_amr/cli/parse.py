"""Parse text into graphs, one for each line: AMR with amrlib, or dependency trees with spaCy."""

import argparse
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from fairseq_amr.cli import flags
from fairseq_amr.errors import UserError
lazy from fairseq_amr.corpus.parsing import Shard, Tally, parse_file, parse_stream, survey
lazy from fairseq_amr.corpus.prefixes import write_columns
lazy from fairseq_amr.corpus.tables import ENDINGS, Table, ending_of
lazy from fairseq_amr.data.staging import refuse_inputs
lazy from fairseq_amr.parsers import ParserOptions, load_parser
lazy from fairseq_amr.text.lines import read_lines, require_file, rereadable


def shard(text: str) -> tuple[int, int]:
    number, total = map(int, text.split("/"))
    if not 1 <= number <= total:
        raise argparse.ArgumentTypeError(f"{text} is not one of 1/{total} to {total}/{total}")
    return number, total


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--parser", required=True, metavar="MODEL", help="an amrlib model folder, or a spaCy pipeline's name or folder"
    )
    parser.add_argument(
        "--input",
        type=flags.input_file,
        metavar="FILE",
        help="one sentence a line, or a table (default: standard input)",
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="resumes if the command is repeated (default: standard output)"
    )
    parser.add_argument(
        "--shard", type=shard, default=(1, 1), metavar="K/N", help="parse the K-th of N parts; join the parts with cat"
    )
    parser.add_argument("--batch-size", type=flags.positive, metavar="N", help="default: 32 for amrlib, 128 for spaCy")
    parser.add_argument("--beam", type=flags.positive, metavar="N", help="for amrlib (default: the model's, usually 4)")
    flags.add_precision(parser)
    parser.add_argument("-s", "--source-lang", metavar="SRC", help="the language to take from a table")
    flags.add_columns(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace the output file")


def run(args: argparse.Namespace) -> None:
    part = Shard(*args.shard)
    refuse_inputs([1], [args.input or 0])
    if args.output and flags.new_file(args.output, args.overwrite, [args.input or 0]).suffix == ".gz":
        raise UserError("--output is written as plain text so that it can resume. Compress it afterwards.")
    with ExitStack() as copies:
        source = args.input
        if source and ending_of(source) in ENDINGS:
            # With no language named, a table of two columns gives its first.
            table = Table(require_file(source), [args.source_lang or "source"], flags.columns_from(args))
            [source] = write_columns(table, Path(copies.enter_context(tempfile.TemporaryDirectory()), "table"))
        if args.output or part.total > 1:
            source = copies.enter_context(rereadable(source))
        parser, tally = load_parser(args.parser, ParserOptions(args.batch_size, args.beam, args.precision)), Tally()
        if args.output:
            # A resumed parse must go on as it began.
            name = args.parser + f" --beam {args.beam}" * bool(args.beam)
            name += f" --precision {args.precision}" * (args.precision != "fp32")
            tally = parse_file(parser, name, source, args.output, part, args.overwrite)
        else:
            wanted = part.lines(survey(source)[0]) if part.total > 1 or (source and source.is_file()) else None
            _print(parse_stream(parser, read_lines(source), wanted, tally))
    flags.note(tally.summary())


def _print(chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        sys.stdout.buffer.write(chunk)
        sys.stdout.flush()
