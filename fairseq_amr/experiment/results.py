"""Finished jobs to one table, a verdict and a report."""

import html
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairseq_amr.corpus.statistics import graphs_in_folder
from fairseq_amr.data.overlap import pair_keys, training_keys
from fairseq_amr.experiment.job import Job
from fairseq_amr.experiment.systems import System
from fairseq_amr.experiment.verdict import Contest, Verdict
from fairseq_amr.graphs.features import graph_groups
from fairseq_amr.models.checkpoint import Checkpoint
from fairseq_amr.scoring.breakdown import Breakdown
from fairseq_amr.scoring.comparison import (
    DEFAULT_RESAMPLES,
    Statistics,
    bootstrap,
    compare,
    length_bins,
    p_value,
    sentence_statistics,
)
from fairseq_amr.scoring.files import read_sentences, read_translations, require_same_length
from fairseq_amr.scoring.metrics import MetricSettings, repetition
from fairseq_amr.scoring.report import Series, build_report, line_plot
from fairseq_amr.scoring.tables import Table, format_p
from fairseq_amr.text.words import word_count

_PROBE_NAMES = {"shuffled": "wrong graphs", "empty": "no graphs"}


@dataclass(frozen=True)
class Row:
    """One system over its seeds. `statistics` are BLEU's, summed over seeds for each test sentence."""

    label: str
    jobs: list[Job]
    outputs: list[list[str]]
    statistics: Statistics
    bleu: list[float]
    chrf: list[float]
    valid_bleu: list[float]
    is_probe: bool

    @property
    def system(self) -> System:
        return self.jobs[0].system

    @property
    def best(self) -> int:
        """The seed that validation would choose."""
        return int(np.argmax(self.valid_bleu))


class Results:
    def __init__(self, jobs: list[Job], settings: MetricSettings, workers: int) -> None:
        self._data, self._settings, self._workers = jobs[0].data, settings, workers
        self._bleu = settings.metric("bleu")
        self._sources = read_sentences(self._data.raw("test", self._data.source))
        self._references = read_sentences(self._data.raw("test", self._data.target))
        self._bins = length_bins(list(map(word_count, self._sources)))
        self._unseen = np.flatnonzero(~np.isin(pair_keys(self._data, "test"), training_keys(self._data)))
        self.rows = []
        for label in dict.fromkeys(job.label for job in jobs):
            own = [job for job in jobs if job.label == label]
            valid = self._scores(own, "valid", "valid")[2]
            for probe in ["", *own[0].system.probes]:
                name, step = (
                    (f"{label}, decoded with {_PROBE_NAMES[probe]}", f"test-{probe}") if probe else (label, "test")
                )
                self.rows.append(Row(name, own, *self._scores(own, step, "test"), valid, bool(probe)))
        resampled = bootstrap(self._bleu, np.array([row.statistics for row in self.rows]), DEFAULT_RESAMPLES)
        self._resampled = {row.label: scores for row, scores in zip(self.rows, resampled, strict=True)}

    def _scores(
        self, jobs: list[Job], step: str, split: str
    ) -> tuple[list[list[str]], Statistics, list[float], list[float]]:
        path = self._data.raw(split, self._data.target)
        references, outputs = read_sentences(path), [read_translations(job.log(step)) for job in jobs]
        require_same_length([(path, references), *zip((job.log(step) for job in jobs), outputs, strict=True)])
        found = sentence_statistics(outputs, [references], ["bleu", "chrf"], self._settings, self._workers)
        bleu, chrf = ([self._settings.metric(name).score(own.sum(0).tolist()) for own in found[name]] for name in found)
        return outputs, found["bleu"].sum(0), bleu, chrf

    def p(self, row: Row, other: Row) -> float | None:
        return None if row is other else p_value(self._resampled[row.label] - self._resampled[other.label])

    def best_job(self) -> Job | None:
        """By the mean on validation. A model that needs a parser must have earned it, and controls are not for use."""
        verdict, text_only = self.verdict(), self._best(lambda system: system.is_trained and not system.reads_graphs)
        with_graphs = next((row for row in self.rows if row.label == verdict.system), None)
        row = with_graphs if verdict.helped else text_only or with_graphs
        untouched = self._best(lambda system: not system.is_trained)
        if untouched and (not row or np.mean(untouched.valid_bleu) >= np.mean(row.valid_bleu)):
            row = untouched
        return row.jobs[row.best] if row else None

    def verdict(self) -> Verdict:
        """On the system with graphs that validation chooses, so that the test set picks nothing."""
        chosen = self._best(lambda system: system.reads_graphs)
        if chosen is None:
            return Verdict(None, [], [])
        control, where = chosen.system.control, chosen.label.partition("@")[2]
        rivals = [
            row
            for row in self.rows
            if not row.is_probe and row.system.is_trained and (row.system.is_control or not row.system.reads_graphs)
        ]
        labels = {row.label for row in rivals}
        lacking = [name for name in ("text", control) if not {name, f"{name}@{where}"} & labels]
        contests = [Contest(row.label, chosen.bleu, row.bleu, self.p(chosen, row) or 1) for row in rivals]
        return Verdict(chosen.label, contests, lacking)

    def _best(self, is_wanted: Callable[[System], bool]) -> Row | None:
        rows = [row for row in self.rows if not row.is_probe and not row.system.is_control]
        wanted = [row for row in rows if is_wanted(row.system)]
        return max(wanted, key=lambda row: np.mean(row.valid_bleu), default=None)

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "name": row.label,
                "seeds": [job.seed for job in row.jobs],
                "bleu": row.bleu,
                "chrf": row.chrf,
                "valid_bleu": None if row.is_probe else row.valid_bleu,
                "p_bleu": self.p(row, self.rows[0]),
                "bleu_by_length": {
                    label: self._bleu.score(row.statistics[at].sum(0).tolist()) for label, at in self._bins.items()
                },
                "bleu_unseen": self._bleu.score(row.statistics[self._unseen].sum(0).tolist())
                if len(self._unseen)
                else None,
                "repetition": [repetition(list(map(self._settings.words, lines))) for lines in row.outputs],
                "parameters": _parameters(row.jobs[0]),
                "training_seconds": [_training_seconds(job) for job in row.jobs],
            }
            for row in self.rows
        ]

    def tables(self) -> list[Table]:
        records = self.records()
        rows = [
            [
                each["name"],
                _mean(each["bleu"]),
                format_p(each["p_bleu"]),
                _mean(each["chrf"]),
                _mean(each["valid_bleu"]) if each["valid_bleu"] else "",
                f"{np.mean(each['repetition']):.2f}",
                f"{each['parameters'] / 1e6:.2f}M",
                f"{np.mean(each['training_seconds']) / 60:.1f}",
            ]
            for each in records
        ]
        caption = (
            f"Test scores over {max(len(each['seeds']) for each in records)} seed(s), with their standard deviation. "
            f"p is two-sided paired bootstrap over test sentences against {records[0]['name']}, with the seeds pooled. "
            f"BLEU: {self._bleu.signature(1)}"
        )
        header = ["system", "BLEU", "p", "chrF", "valid BLEU", "repeats %", "parameters", "training minutes"]
        if 0 < len(self._unseen) < len(self._references):
            seen = len(self._references) - len(self._unseen)
            caption += f" {seen:,} test pairs also stand in training; unseen BLEU leaves them out."
            header.insert(3, "unseen BLEU")
            for row, each in zip(rows, records, strict=True):
                row.insert(3, f"{each['bleu_unseen']:.1f}")
        by_length = [[each["name"], *(f"{bleu:.1f}" for bleu in each["bleu_by_length"].values())] for each in records]
        by_length.append(["(sentences)", *(str(len(rows)) for rows in self._bins.values())])
        return [
            Table(caption, header, rows),
            Table("BLEU by words in the source.", ["system", *records[0]["bleu_by_length"]], by_length),
            *([self.breakdown.table()] if self.breakdown else []),
        ]

    @cached_property
    def breakdown(self) -> Breakdown | None:
        if self._data.manifest.graph_format == "none":
            return None
        trained = [row for row in self.rows if not row.is_probe]
        groups = graph_groups(map(graphs_in_folder(self._data, "test"), range(len(self._references))))
        statistics = np.array([row.statistics for row in trained])
        return Breakdown.of([row.label for row in trained], self._bleu, statistics, groups, DEFAULT_RESAMPLES)

    def report(self) -> str:
        trained = [row for row in self.rows if not row.is_probe]
        plots = [
            line_plot(
                [_curve(job, key) for row in trained for job in row.jobs if job.system.is_trained], "updates", title
            )
            for key, title in (
                ("valid_nll_loss", "validation loss, bits a token"),
                ("valid_accuracy", "validation accuracy, %"),
            )
        ]
        opening = [
            f"<p><b>{html.escape(str(self.verdict()))}</b></p>",
            *(table.render("html") for table in self.tables()),
        ]
        opening += ["<h2>Learning curves</h2>", f'<div class="plots">{"".join(plots)}</div>']
        opening.append("<p>Below, each system is its best seed on validation.</p>")
        outputs = [(row.label, row.outputs[row.best]) for row in trained]
        comparison = compare(
            outputs, [self._references], self._sources, ["bleu", "chrf"], self._settings, 1000, self._workers
        )
        graph_of = None if self._data.manifest.graph_format == "none" else graphs_in_folder(self._data, "test")
        return build_report(comparison, graph_of, "\n".join(opening))


def _spread(values: list[float]) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def _mean(values: list[float]) -> str:
    return f"{np.mean(values):.1f}" + (f" ± {_spread(values):.1f}" if len(values) > 1 else "")


def _training_log(job: Job) -> str:
    return job.log("train").read_text(encoding="utf-8", errors="replace") if job.system.is_trained else ""


def _parameters(job: Job) -> int:
    if not job.system.is_trained:
        weights = Checkpoint.read(job.checkpoint).state["model"].values()
        return sum({weight.data_ptr(): weight.numel() for weight in weights}.values())
    return int(re.findall(r"num\. shared model params: ([\d,]+)", _training_log(job))[-1].replace(",", ""))


def _logged(job: Job, key: str) -> list[dict[str, str]]:
    return [
        json.loads(record) for record in re.findall(rf'\{{"epoch[^{{}}\n]*"{key}"[^{{}}\n]*\}}', _training_log(job))
    ]


def _training_seconds(job: Job) -> float:
    """In updates alone. An epoch done again after a kill counts once."""
    return sum(
        {
            each["train_num_updates"]: float(each["train_train_wall"]) for each in _logged(job, "train_train_wall")
        }.values()
    )


def _curve(job: Job, key: str) -> Series:
    points = {int(each["valid_num_updates"]): float(each[key]) for each in _logged(job, key)}
    return job.label, sorted(points), [points[updates] for updates in sorted(points)]
