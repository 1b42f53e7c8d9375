"""Flags that several commands share."""

import argparse
import os
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from fairseq_amr.errors import UserError
lazy from fairseq_amr.corpus.graph_alignment import AlignOptions
lazy from fairseq_amr.data.staging import refuse_inputs
lazy from fairseq_amr.text.subwords import Subwords


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def share_or_count(text: str) -> float:
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not value >= 0:
        raise ValueError(text)
    return value


def input_file(text: str) -> Path | None:
    return None if text == "-" else Path(text)


def note(message: str) -> None:
    print(message, file=sys.stderr)


def new_file(path: Path, overwrite: bool, inputs: Iterable[Path | int | None]) -> Path:
    refuse_inputs([path], inputs)
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Pass --overwrite to replace it.")
    return path


def add_languages(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", "--source-lang", metavar="SRC", help="source language code")
    parser.add_argument("-t", "--target-lang", metavar="TGT", help="target language code")


def add_columns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns", metavar="SRC,TGT", help="in a TSV, CSV, JSON lines or TMX file: headings, or numbers from 1"
    )


def columns_from(args: argparse.Namespace) -> list[str]:
    return args.columns.split(",") if args.columns else []


def add_precision(parser: argparse.ArgumentParser) -> None:
    choices = ["fp32", "bf16", "fp16", "int8"]
    parser.add_argument(
        "--precision", choices=choices, default="fp32", help="int8 is the fastest on a CPU (default: fp32)"
    )


def add_user_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--user-dir", type=Path, metavar="DIR", help="an extension to load, as in fairseq's commands")


def add_workers(parser: argparse.ArgumentParser) -> None:
    cores = os.process_cpu_count() or 1
    parser.add_argument(
        "--workers", type=positive, default=min(cores, 8), metavar="N", help="processes (default: %(default)s)"
    )


def add_corpus(parser: argparse.ArgumentParser) -> None:
    add_languages(parser)
    parser.add_argument(
        "--trainpref", metavar="PREF", help="training files without their ending; join several with commas"
    )
    parser.add_argument("--validpref", metavar="PREF", help="validation files; join several with commas")
    parser.add_argument("--testpref", metavar="PREF", help="test files; join several with commas")
    parser.add_argument("--destdir", type=Path, default=Path("data-bin"), metavar="DIR", help="the data folder")
    parser.add_argument(
        "--graph-format",
        choices=["amr", "conllu", "none"],
        help="amr reads PREF.amr, conllu reads PREF.SRC.conllu, none is text only",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace what the folder already holds")
    add_alignment(parser)
    add_workers(parser)


def add_alignment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--match-by-sentence", action="store_true", help="pair graphs with lines by their sentence, in any order"
    )
    parser.add_argument(
        "--max-failed",
        type=share_or_count,
        metavar="N",
        help="failed graphs to accept: a share (0.1 or 10%%) or a count above 1 (default: 2%% or 10, if more)",
    )


def alignment_from(args: argparse.Namespace) -> AlignOptions:
    return AlignOptions(args.match_by_sentence, args.max_failed, vars(args).get("workers", 1))


def add_subwords(parser: argparse.ArgumentParser, purpose: str = "how the text was split") -> None:
    parser.add_argument("--bpe", choices=["sentencepiece", "subword_nmt"], help=purpose)
    parser.add_argument("--sentencepiece-model", type=Path, metavar="FILE")
    parser.add_argument("--bpe-codes", type=Path, metavar="FILE")
    parser.add_argument("--bpe-separator", default="@@", metavar="MARK")


def subwords_from(args: argparse.Namespace) -> Subwords | None:
    models = {"sentencepiece": args.sentencepiece_model, "subword_nmt": args.bpe_codes}
    kind = args.bpe or next((kind for kind, path in models.items() if path), None)
    if kind is None:
        return None
    if models[kind] is None:
        raise UserError(f"--bpe {kind} needs {'--bpe-codes' if kind == 'subword_nmt' else '--sentencepiece-model'}.")
    return Subwords.load(kind, models[kind], args.bpe_separator)


def repeatable_command(args: argparse.Namespace) -> str:
    """The command without what does not change its result, so that equal runs write equal manifests."""
    words = ["fairseq-amr", args.command]
    for name, value in vars(args).items():
        if name in ("command", "run", "destdir", "workers", "overwrite") or value is None or value is False:
            continue
        if name != "bpe_separator" or value != "@@":
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join(words)
