"""Train and compare systems on a prepared folder. Flags that are not listed here go to fairseq-train."""

import argparse
import json
import re
import shlex
from pathlib import Path
from typing import Any

from fairseq_amr.cli import flags
from fairseq_amr.compat import require_fairseq
from fairseq_amr.errors import UserError
from fairseq_amr.experiment.systems import DEFAULT_SYSTEMS, RECIPES, SYSTEMS

_OUR_OWN_FLAGS = {"--seed": "--seeds", "--arch": "--preset", "-a": "--preset", "--save-dir": "--output"}


def named_folder(text: str) -> tuple[str, Path]:
    if not re.fullmatch(r"[\w.-]+=.+", text):
        raise argparse.ArgumentTypeError("expected NAME=DIR")
    name, path = text.split("=", 1)
    return name, Path(path)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="from `fairseq-amr prepare`, with valid and test sets")
    parser.add_argument("--output", type=Path, required=True, metavar="RUNS")
    parser.add_argument(
        "--systems",
        nargs="+",
        default=DEFAULT_SYSTEMS,
        metavar="NAME",
        help=f"default: text amr shuffled; any of: {' '.join(SYSTEMS)}",
    )
    parser.add_argument("--seeds", nargs="+", default=["1", "2", "3"], metavar="N", help="default: 1 2 3")
    parser.add_argument("--recipe", choices=RECIPES, default="small")
    parser.add_argument("--preset", metavar="ARCH", help="the Transformer preset (default: the recipe's)")
    parser.add_argument(
        "--data",
        type=named_folder,
        action="append",
        default=[],
        metavar="NAME=DIR",
        help="another folder, for SYSTEM@NAME",
    )
    parser.add_argument(
        "--generate-flags", type=shlex.split, default=[], metavar="FLAGS", help="for fairseq-generate, in one argument"
    )
    parser.add_argument("--tokenize", metavar="NAME", help="sacreBLEU's tokenizer; 'none' for tokenized text")
    parser.add_argument("--dry-run", action="store_true", help="print the jobs and their commands")
    parser.add_argument("--only", type=flags.positive, metavar="N", help="run the N-th job alone")
    flags.add_languages(parser)
    flags.add_workers(parser)


def run(args: argparse.Namespace) -> None:
    require_fairseq()
    jobs = _plan(args).jobs()
    _check_later_steps(jobs[0], args)
    if args.only and args.only > len(jobs):
        raise UserError(f"There are {len(jobs)} jobs, numbered from 1.")
    for number, job in enumerate(jobs, 1):
        if args.only in (None, number):
            _show(f"# Job {number} of {len(jobs)}: {job.label}, seed {job.seed}" + " (finished)" * job.is_finished)
            if args.dry_run:
                _show("\n".join(shlex.join(step.command) for step in job.steps()))
            else:
                job.run(_show)
    if args.dry_run:
        return
    if waiting := sum(not job.is_finished for job in jobs):
        _show(f"# {waiting} job(s) are not finished. The last one to end writes the results.")
    else:
        _conclude(jobs, args)


def _check_later_steps(job: Any, args: argparse.Namespace) -> None:
    """A mistake in these flags would otherwise show only after the training."""
    from fairseq_amr.experiment.plan import parse_flags
    from fairseq_amr.scoring.metrics import MetricSettings

    MetricSettings(args.tokenize, language=job.data.target).metric("bleu")
    if args.generate_flags:
        parse_flags(job.data, job.decoding_flags, training=False)


def _show(line: str) -> None:
    print(line, flush=True)


def _plan(args: argparse.Namespace) -> Any:
    from fairseq_amr.data.folder import DataFolder
    from fairseq_amr.experiment.plan import Plan

    systems, seeds = (list(dict.fromkeys(",".join(words).split(","))) for words in (args.systems, args.seeds))
    if not all(map(str.isdecimal, seeds)):
        raise UserError("--seeds takes whole numbers.")
    for flag in args.passed_on:
        if ours := _OUR_OWN_FLAGS.get(flag.partition("=")[0]):
            raise UserError(f"Use {ours} in place of {flag}.")
    data, recipe = DataFolder.open(args.folder, args.source_lang, args.target_lang), RECIPES[args.recipe]
    others = {name: DataFolder.open(path, data.source, data.target) for name, path in args.data}
    decoding = ["--beam", "5", "--max-tokens", "4096", *args.generate_flags]
    preset = args.preset or recipe.preset
    return Plan(data, others, args.output, systems, list(map(int, seeds)), recipe, preset, args.passed_on, decoding)


def _conclude(jobs: list[Any], args: argparse.Namespace) -> None:
    from filelock import FileLock

    from fairseq_amr.data.staging import write_whole
    from fairseq_amr.experiment.results import Results
    from fairseq_amr.models.checkpoint import Checkpoint
    from fairseq_amr.pipeline.export import export_model
    from fairseq_amr.scoring.metrics import MetricSettings

    with FileLock(args.output / "lock"):
        results = Results(jobs, MetricSettings(args.tokenize, language=jobs[0].data.target), args.workers)
        best, tables = results.best_job(), results.tables()
        text, markdown = (
            "\n\n".join([*(each.render(style) for each in tables), results.verdict()]) for style in ("text", "markdown")
        )
        summary = {"systems": results.records(), "verdict": results.verdict(), "exported": best and best.folder.name}
        write_whole(args.output / "results.md", markdown + "\n")
        write_whole(args.output / "results.json", json.dumps(summary, indent=1) + "\n")
        write_whole(args.output / "report.html", results.report())
        _show(f"\n{text}\n\nSee {args.output / 'report.html'}.")
        if best:
            export_model([Checkpoint.read(best.checkpoint)], best.data, args.output / "model", overwrite=True)
            _show(f"{args.output / 'model'} is {best.label}, seed {best.seed}: the best on validation.")
