"""Train and compare systems on a prepared folder. Flags that are not listed here go to fairseq-train."""

import argparse
import re
import shlex
from pathlib import Path
from typing import Any

lazy from filelock import FileLock

from fairseq_amr import plugin
from fairseq_amr.cli import flags
from fairseq_amr.errors import UserError
from fairseq_amr.experiment.systems import DEFAULT_SYSTEMS, FINETUNE, RECIPES, SYSTEMS, UNANCHORED_SYSTEMS, UNTOUCHED
lazy from fairseq_amr.data.folder import DataFolder
lazy from fairseq_amr.experiment.outputs import check_outputs, write_outputs
lazy from fairseq_amr.experiment.plan import Plan
lazy from fairseq_amr.experiment.results import Results
lazy from fairseq_amr.models.model_folder import description_of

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
        metavar="NAME",
        help=f"default: {' '.join(DEFAULT_SYSTEMS)}; any of: {' '.join(SYSTEMS)}",
    )
    parser.add_argument("--seeds", nargs="+", default=["1", "2", "3"], metavar="N", help="default: 1 2 3")
    parser.add_argument("--recipe", choices=RECIPES, help="default: small, or finetune after `prepare --model`")
    parser.add_argument("--model", type=Path, metavar="MODEL", help="where the model of `prepare --model` is now")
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
    flags.add_user_dir(parser)
    flags.add_workers(parser)


def run(args: argparse.Namespace) -> None:
    plugin.load_extension(args.user_dir)
    jobs = _plan(args).jobs()
    # A mistake in these would otherwise show only after the training.
    settings = jobs[0].data.metric_settings(args.tokenize)
    settings.metric("bleu")
    check_outputs(args.output)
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
        _conclude(jobs, settings, args)


def _show(line: str) -> None:
    print(line, flush=True)


def _plan(args: argparse.Namespace) -> Any:
    data = DataFolder.open(args.folder, args.source_lang, args.target_lang)
    base = args.model or (data.manifest.base_model and Path(data.manifest.base_model)) or None
    name = args.recipe or (FINETUNE if base else "small")
    if name == FINETUNE and not (base and base.is_dir()):
        raise UserError(f"The recipe '{FINETUNE}' needs the model of `prepare --model`. Name its folder with --model.")
    recipe, base = RECIPES[name], base if name == FINETUNE else None
    named = [UNTOUCHED] * bool(base) + (args.systems or _default_systems(data, base))
    systems, seeds = (list(dict.fromkeys(",".join(words).split(","))) for words in (named, args.seeds))
    if not all(map(str.isdecimal, seeds)):
        raise UserError("--seeds takes whole numbers.")
    for flag in args.passed_on:
        if ours := _OUR_OWN_FLAGS.get(flag.partition("=")[0]):
            raise UserError(f"Use {ours} in place of {flag}.")
    others = {name: DataFolder.open(path, data.source, data.target) for name, path in args.data}
    decoding = ["--beam", "5", "--max-tokens", "4096", *args.generate_flags]
    preset = args.preset or recipe.preset
    numbers = list(map(int, seeds))
    return Plan(
        data, others, args.output, systems, numbers, recipe, preset, args.passed_on, decoding, args.user_dir, base
    )


def _default_systems(data: Any, base: Path | None) -> list[str]:
    if base and (description_of(base) or {}).get("graph_format") != "none":
        return ["amr"]  # it has no flags of its own, so the model goes on as it is
    if data.manifest.graph_format == "none":
        return ["text"]
    if data.has_anchors:
        return DEFAULT_SYSTEMS
    _show(f"# {data.root} has no anchors, so this tests the paper's model. Prepare it again for the anchored one.")
    return UNANCHORED_SYSTEMS


def _conclude(jobs: list[Any], settings: Any, args: argparse.Namespace) -> None:
    with FileLock(args.output / "lock"):
        results = Results(jobs, settings, args.workers)
        best = results.best_job()
        _show(f"\n{write_outputs(args.output, results, best)}\n\nSee {args.output / 'report.html'}.")
        if best:
            is_text_only = (description_of(args.output / "model") or {})["graph_format"] == "none"
            needs = "It needs no parser" if is_text_only else "It needs graphs for its input"
            _show(f"{args.output / 'model'} is {best.label}, seed {best.seed}. {needs}.")
