"""Average checkpoints into a self-contained model folder."""

import argparse
from pathlib import Path

from fairseq_amr import plugin
from fairseq_amr.cli import flags
lazy from fairseq_amr.data.folder import DataFolder
lazy from fairseq_amr.models.model_folder import description_of
lazy from fairseq_amr.serving.averaging import CHECKPOINT_NAMES, choose_checkpoints, write_average
lazy from fairseq_amr.serving.export import export_model
lazy from fairseq_amr.serving.tokenization import subwords_of, text_settings_of
lazy from fairseq_amr.tasks.starting_model import read_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoints", type=Path, nargs="+", metavar="CHECKPOINT", help="files, or one folder (default: its best one)"
    )
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the data folder they were trained on")
    parser.add_argument(
        "--output", type=Path, required=True, metavar="MODEL", help="a folder, or FILE.pt for a fairseq checkpoint"
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--last", type=flags.positive, metavar="N", help="average a folder's last N checkpoints")
    which.add_argument("--best", type=flags.positive, metavar="N", help="average its N best on validation")
    parser.add_argument("--overwrite", action="store_true", help="replace the model in MODEL")
    flags.add_languages(parser)
    flags.add_user_dir(parser)
    flags.add_subwords(parser, "how the text was split, if the data folder does not record it")
    parser.add_argument("--tokenizer", choices=["moses", "none"], help="how the text was tokenized, likewise")
    parser.add_argument("--moses-no-escape", action="store_true", help="the text has no escapes such as &apos;")


def run(args: argparse.Namespace) -> None:
    plugin.load_extension(args.user_dir)
    data = DataFolder.open(args.data, args.source_lang, args.target_lang)
    if len(args.checkpoints) == 1 and description_of(args.checkpoints[0]):
        checkpoints = [read_model(args.checkpoints[0], data)]
    else:
        checkpoints = choose_checkpoints(args.checkpoints, args.last, args.best)
    if args.output.suffix == ".pt":
        read = [
            each for path in args.checkpoints for each in (path.glob(CHECKPOINT_NAMES) if path.is_dir() else [path])
        ]
        write_average(checkpoints, flags.new_file(args.output, args.overwrite, read))
    else:
        subwords = subwords_of(data, flags.subwords_from(args))
        text = text_settings_of(data, subwords, args.tokenizer, args.moses_no_escape)
        export_model(checkpoints, data, args.output, args.overwrite, subwords, text)
    flags.note(f"Wrote {args.output} from {', '.join(checkpoint.path.name for checkpoint in checkpoints)}")
