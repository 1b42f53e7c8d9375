"""Add graphs to a folder that fairseq-preprocess made."""

import argparse
from pathlib import Path

from fairseq_amr.cli import flags
from fairseq_amr.errors import UserError
lazy from fairseq_amr.corpus.binarize import Binarization
lazy from fairseq_amr.corpus.prefixes import named_splits
lazy from fairseq_amr.data.folder import DataFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_corpus(parser)
    flags.add_subwords(parser)
    parser.add_argument(
        "--graph-dict", type=Path, metavar="DIR", help="use this data folder's graph dictionary, as --srcdict does"
    )


def run(args: argparse.Namespace) -> None:
    splits = named_splits(args.trainpref, args.validpref, args.testpref)
    if not args.destdir.is_dir():
        raise UserError(f"{args.destdir} does not exist. Run fairseq-preprocess first, with the same --destdir.")
    if args.graph_format == "none":
        flags.note("--graph-format none: the text alone needs no sidecars.")
        return
    job = Binarization(
        DataFolder.open(args.destdir, args.source_lang, args.target_lang),
        splits,
        args.graph_format,
        flags.subwords_from(args),
        args.graph_dict,
        flags.alignment_from(args),
        args.overwrite,
        flags.repeatable_command(args),
    )
    for aligned in job.run():
        flags.note(aligned.summary())
