"""Turn raw parallel text, and its graphs if any, into a data folder."""

import argparse
from pathlib import Path
from typing import Any

from fairseq_amr import plugin
from fairseq_amr.cli import flags
from fairseq_amr.errors import UserError
lazy from fairseq_amr.corpus.cleaning import Cleaning
lazy from fairseq_amr.corpus.prefixes import named_splits
lazy from fairseq_amr.corpus.prepare import Preparation
lazy from fairseq_amr.corpus.reading import Reading
lazy from fairseq_amr.data.folder import DataFolder
lazy from fairseq_amr.models.model_folder import ModelFolder
lazy from fairseq_amr.text.languages import short_code


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_corpus(parser)
    flags.add_columns(parser)
    parser.add_argument("--parser", metavar="MODEL", help="parse the text that has no graphs yet, as `parse` does")
    parser.add_argument("--allow-shifts", action="store_true", help="go on though source and target seem out of step")
    parser.add_argument(
        "--vocab-size", type=flags.positive, metavar="N", help="subword pieces to learn, at most (default: 8000)"
    )
    parser.add_argument("--target-tree", action="store_true", help="translate into the trees of PREF.TGT.conllu")
    moses = parser.add_mutually_exclusive_group()
    moses.add_argument("--moses", action="store_true", help="tokenize as the papers did, which can change spacing")
    moses.add_argument("--no-moses", action="store_true", help="the default: text comes back exactly")
    parser.add_argument(
        "--holdout", type=flags.positive, metavar="N", help="take N validation and N test pairs from the training files"
    )
    parser.add_argument(
        "--max-length", type=flags.positive, default=175, metavar="N", help="longest training side (default: 175 words)"
    )
    parser.add_argument(
        "--max-ratio", type=float, default=9, metavar="R", help="most uneven training pair (default: 9 to 1)"
    )
    parser.add_argument("--model", type=Path, metavar="MODEL", help="prepare for training on from this model folder")
    flags.add_subwords(parser, "use this subword model, and learn none")


def run(args: argparse.Namespace) -> None:
    splits = named_splits(args.trainpref, args.validpref, args.testpref)
    model = _model_for(args) if args.model else None
    if args.trainpref and len({args.source_lang, args.target_lang} - {None}) < 2:
        raise UserError("Give two different language codes with -s and -t: they are the files' endings.")
    opener = DataFolder if args.trainpref and not args.destdir.exists() else DataFolder.open
    folder = opener(args.destdir, args.source_lang, args.target_lang)
    job = Preparation(
        folder,
        splits,
        args.graph_format,
        args.moses if args.moses or args.no_moses else None,
        args.target_tree or None,
        args.vocab_size,
        flags.subwords_from(args),
        Cleaning(args.max_length, args.max_ratio),
        args.holdout,
        Reading(flags.alignment_from(args), flags.columns_from(args), args.allow_shifts, bool(args.holdout)),
        args.parser,
        args.overwrite,
        flags.repeatable_command(args),
        model,
    )
    flags.note("\n".join(job.run()))


def _model_for(args: argparse.Namespace) -> Any:
    """Its languages are the default. Others are allowed, unless the model is told its languages with every source."""
    plugin.load_extension(None)
    model = ModelFolder.open(args.model)
    own = model.data.source, model.data.target
    asked = args.source_lang, args.target_lang = args.source_lang or own[0], args.target_lang or own[1]
    is_told = model.config.get("source_prefix") or model.config.get("source_suffix")
    if is_told and [short_code(code) or code for code in asked] != [short_code(code) or code for code in own]:
        raise UserError(f"{args.model} was imported for {'-'.join(own)}. Import it again for {'-'.join(asked)}.")
    return model.data
