"""Score translations, and test each system against the first."""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq_amr.cli import flags
from fairseq_amr.errors import UserError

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
        "--language", metavar="TGT", help="for stemming and tokenizing (default: the reference's ending)"
    )
    parser.add_argument("--meteor-jar", type=Path, metavar="FILE", help="take METEOR from your own Meteor 1.5")
    parser.add_argument("--resamples", type=int, default=5000, metavar="N", help="default: 5000; 0 skips the tests")
    parser.add_argument("--format", choices=["text", "markdown", "latex", "json"], default="text")
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="short for --format json")
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write an HTML page")
    parser.add_argument("--source", type=Path, metavar="FILE", help="for lengths and the report")
    parser.add_argument("--graphs", type=Path, metavar="FILE", help="the source's graphs, drawn in the report")
    flags.add_alignment(parser)
    flags.add_workers(parser)


def run(args: argparse.Namespace) -> None:
    from fairseq_amr.scoring import files, tables
    from fairseq_amr.scoring.comparison import compare
    from fairseq_amr.scoring.metrics import MetricSettings

    if args.resamples < 0:
        raise UserError("--resamples cannot be negative.")
    if args.graphs and not args.source:
        raise UserError("--graphs needs --source, against which the graphs are checked.")
    given = [*args.ref, *filter(None, [args.source])]
    if args.report and any(args.report.resolve() == path.resolve() for path in given + args.systems):
        raise UserError(f"--report {args.report} would replace one of the input files.")
    texts = [(path, files.read_sentences(path)) for path in given]
    outputs = [(path, files.read_translations(path)) for path in args.systems]
    files.require_same_length(texts + outputs)
    for path, lines in outputs:
        if count := files.words_in_another_form(lines, texts[0][1]):
            flags.note(
                f"{path} and {args.ref[0]} write the accents of {count:,} words in different Unicode forms (NFC and "
                "NFD). sacreBLEU counts those as wrong, and so do these scores. Convert both files to one form."
            )
    graph_of = _graph_reader(args) if args.graphs and args.report else None
    ending = Path(args.ref[0].name.removesuffix(".gz")).suffix[1:]
    language = args.language or (ending if len(ending) == 2 else None)
    references = [lines for _, lines in texts[: len(args.ref)]]
    comparison = compare(
        list(zip(_names(args.systems), (lines for _, lines in outputs), strict=True)),
        references,
        texts[-1][1] if args.source else None,
        [name for name in args.metrics if name != "meteor" or not args.meteor_jar],
        MetricSettings(args.tokenize, args.lowercase, language),
        args.resamples,
        args.workers,
    )
    if args.meteor_jar:
        _add_meteor_from_jar(comparison, args, language)
    print(json.dumps(tables.as_json(comparison)) if args.format == "json" else tables.render(comparison, args.format))
    if args.report:
        from fairseq_amr.data.staging import write_whole
        from fairseq_amr.scoring.report import build_report

        write_whole(args.report, build_report(comparison, graph_of))


def _names(paths: list[Path]) -> list[str]:
    names = [path.name for path in paths]
    return names if len(set(names)) == len(names) else list(map(str, paths))


def _add_meteor_from_jar(comparison: Any, args: argparse.Namespace, language: str | None) -> None:
    from fairseq_amr.scoring.meteor_jar import meteor_from_jar

    if language is None:
        raise UserError("--meteor-jar needs --language.")
    # Meteor 1.5 is tuned for these languages. For others it has a language-independent mode.
    tuned = language in ("en", "de", "es", "fr", "cs", "ru")
    options = ["-l", language if tuned else "other", *["-norm"] * (tuned and args.tokenize != "none")]
    for system in comparison.systems:
        system.scores["meteor"] = meteor_from_jar(args.meteor_jar, system.outputs, comparison.references, options)
    comparison.signatures["meteor"] = f"{args.meteor_jar.name} {' '.join(options)}"


def _graph_reader(args: argparse.Namespace) -> Callable[[int], Any]:
    from fairseq_amr.graphs.records import GraphFile, format_by_ending
    from fairseq_amr.pipeline.align import align_graphs
    from fairseq_amr.pipeline.inspect import graph_in_file
    from fairseq_amr.text.lines import require_file

    file = GraphFile.open(require_file(args.graphs), format_by_ending(args.graphs))
    with tempfile.TemporaryDirectory() as scratch:
        aligned = align_graphs(require_file(args.source), file, Path(scratch, "graphs"), flags.alignment_from(args))

    def graph_of(line: int) -> Any:
        graph = int(aligned.graph_of_line[line])
        return None if graph < 0 or aligned.scanned.failed[graph] else graph_in_file(file, graph + 1)[1]

    return graph_of
