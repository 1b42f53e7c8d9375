"""Turn a Hugging Face translation model into a model folder."""

import argparse
from pathlib import Path

from fairseq_amr import plugin
from fairseq_amr.cli import flags
from fairseq_amr.errors import UserError
lazy from fairseq_amr.serving.importing.importer import import_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME_OR_FOLDER", help="a Marian, M2M-100, NLLB, mBART, BART or T5 model")
    flags.add_languages(parser)
    parser.add_argument("--output", type=Path, required=True, metavar="MODEL")
    parser.add_argument("--prefix", metavar="TEXT", help="what goes before every source (default: T5's own task)")
    parser.add_argument("--overwrite", action="store_true", help="replace the model in MODEL")


def run(args: argparse.Namespace) -> None:
    if len({args.source_lang, args.target_lang} - {None}) < 2:
        raise UserError("Give two different language codes with -s and -t.")
    plugin.load_extension(None)
    origin = import_model(args.name, args.source_lang, args.target_lang, args.prefix, args.output, args.overwrite)
    flags.note(f"Wrote {args.output} from {origin.imported_from}. Its licence is {origin.licence or 'not stated'}.")
