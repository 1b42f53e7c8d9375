"""Score translations, and test each system against the first."""

import argparse
import json
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fairseq_amr.cli import flags
from fairseq_amr.errors import UserError
lazy from fairseq_amr.corpus.graph_alignment import align_graphs
lazy from fairseq_amr.data.staging import refuse_inputs, write_whole
lazy from fairseq_amr.graphs.features import graph_groups
lazy from fairseq_amr.graphs.records import GraphFile
lazy from fairseq_amr.scoring import files, tables
lazy from fairseq_amr.scoring.breakdown import Breakdown
lazy from fairseq_amr.scoring.comparison import compare
lazy from fairseq_amr.scoring.leftovers import refuse_markup, remove_leftovers
lazy from fairseq_amr.scoring.meteor_jar import meteor_flags, meteor_from_jar
lazy from fairseq_amr.scoring.metrics import MetricSettings
lazy from fairseq_amr.scoring.report import build_report, is_report
lazy from fairseq_amr.text.languages import code_in_name
lazy from fairseq_amr.text.lines import rereadable

_METRICS = ["bleu", "ter", "chrf", "meteor"]


def metric_list(text: str) -> list[str]:
    names = list(dict.fromkeys(text.lower().split(",")))
    if not set(names) <= set(_METRICS):
        raise argparse.ArgumentTypeError(f"choose from {','.join(_METRICS)}")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("systems", type=Path, nargs="+", metavar="HYP", help="plain text or fairseq-generate output")
    parser.add_argument("--ref", type=Path, action="append", required=True, metavar="FILE", help="repeat for several")
    parser.add_argument("--metrics", type=metric_list, default=_METRICS, metavar="A,B", help="default: all four")
    parser.add_argument("--tokenize", metavar="NAME", help="sacreBLEU's tokenizer; 'none' for tokenized text")
    parser.add_argument("--lowercase", action="store_true", help="ignore case in BLEU and chrF")
    parser.add_argument(
        "--language", metavar="TGT", help="for stemming and tokenizing (default: from the reference's name)"
    )
    parser.add_argument("--meteor-jar", type=Path, metavar="FILE", help="take METEOR from your own Meteor 1.5")
    parser.add_argument("--resamples", type=int, default=5000, metavar="N", help="default: 5000; 0 skips the tests")
    parser.add_argument("--format", choices=["text", "markdown", "latex", "json"], default="text")
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="short for --format json")
    parser.add_argument("--sentences", action="store_true", help="with --json, also give each sentence's scores")
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write an HTML page")
    parser.add_argument("--source", type=Path, metavar="FILE", help="for lengths and the report")
    parser.add_argument("--graphs", type=Path, metavar="FILE", help="the source's graphs, to break scores down by")
    flags.add_alignment(parser)
    flags.add_workers(parser)


def run(args: argparse.Namespace) -> None:
    if args.resamples < 0:
        raise UserError("--resamples cannot be negative.")
    if args.graphs and not args.source:
        raise UserError("--graphs needs --source, against which the graphs are checked.")
    if args.sentences and args.format != "json":
        raise UserError("--sentences needs --json.")
    if args.report:
        _check_report(args)
    with ExitStack() as copies:
        graphs = None
        if args.graphs:
            args.source = copies.enter_context(rereadable(args.source))
            graphs = _read_graphs(copies.enter_context(rereadable(args.graphs)), args)
        _score(args, graphs)


def _check_report(args: argparse.Namespace) -> None:
    refuse_inputs([args.report], [*args.ref, *args.systems, args.source, args.graphs, args.meteor_jar])
    if args.report.exists() and not (args.report.is_file() and is_report(args.report)):
        raise UserError(f"{args.report} exists, and is not a report. Give --report another name.")


def _score(args: argparse.Namespace, graphs: list[Any] | None) -> None:
    references, outputs, sources = _read(args)
    code = args.language or code_in_name(args.ref[0])
    settings = MetricSettings.suiting(references[0], code, args.tokenize, args.lowercase)
    comparison = compare(
        list(zip(_names(args.systems), outputs, strict=True)),
        references,
        sources,
        [name for name in args.metrics if name != "meteor" or not args.meteor_jar],
        settings,
        args.resamples,
        args.workers,
    )
    if args.meteor_jar:
        _add_meteor_from_jar(comparison, args.meteor_jar, settings)
    breakdown = None
    if graphs and "bleu" in args.metrics:
        bleu, groups = settings.metric("bleu"), graph_groups(graphs[: len(references[0])])
        breakdown = Breakdown.of(_names(args.systems), bleu, comparison.statistics["bleu"], groups, args.resamples)
    by_graph = [breakdown.table()] if breakdown else []
    if args.format == "json":
        found = tables.as_json(comparison) | ({"by_graph": breakdown.groups} if breakdown else {})
        for number, system in enumerate(found["systems"] if args.sentences else []):
            own = comparison.statistics.items()
            system["sentences"] = {name: settings.sentence_scores(name, each[number].tolist()) for name, each in own}
        print(json.dumps(found))
    else:
        print(tables.render(comparison, args.format, by_graph))
    if args.report:
        write_whole(args.report, build_report(comparison, graphs.__getitem__ if graphs else None, by_graph=by_graph))


def _read(args: argparse.Namespace) -> tuple[list[list[str]], list[list[str]], list[str] | None]:
    """References, outputs and sources."""
    references = [(path, files.read_sentences(path)) for path in args.ref]
    sources = [(path, files.read_sentences(path)) for path in filter(None, [args.source])]
    outputs = [(path, files.read_translations(path)) for path in args.systems]
    for path, lines in references + outputs:
        refuse_markup(path, lines)
    files.require_same_length(references + sources + outputs)
    for note in remove_leftovers(references + outputs):
        flags.note(note)
    for path, lines in outputs:
        if count := files.words_in_another_form(lines, references[0][1]):
            flags.note(
                f"{path} and {args.ref[0]} write the accents of {count:,} words in different Unicode forms (NFC and "
                "NFD). sacreBLEU counts those as wrong, and so do these scores. Convert both files to one form."
            )
    return [lines for _, lines in references], [lines for _, lines in outputs], sources[0][1] if sources else None


def _names(paths: list[Path]) -> list[str]:
    names = [path.name for path in paths]
    return names if len(set(names)) == len(names) else list(map(str, paths))


def _add_meteor_from_jar(comparison: Any, jar: Path, settings: Any) -> None:
    if settings.language is None:
        raise UserError("--meteor-jar needs --language.")
    for system in comparison.systems:
        system.scores["meteor"] = meteor_from_jar(jar, system.outputs, comparison.references, settings)
    options = meteor_flags(settings)
    tokenized = "" if "-norm" in options else f"|tok:{settings.tokenizer}"
    comparison.signatures["meteor"] = f"{jar.name} {' '.join(options)}{tokenized}"


def _read_graphs(graphs: Path, args: argparse.Namespace) -> list[Any]:
    with tempfile.TemporaryDirectory() as scratch:
        aligned = align_graphs(args.source, GraphFile.open(graphs), Path(scratch, "graphs"), flags.alignment_from(args))
        return [graph for block in aligned.scanned.stored(aligned.graph_of_line) for graph in block]
