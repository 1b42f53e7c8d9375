"""Several systems on one test set: scores, confidence intervals, and paired bootstrap (Koehn 2004)."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.parallel import chunked, ordered_map
from fairseq_amr.scoring.metrics import Metric, MetricSettings, reference_count, repetition
from fairseq_amr.text.words import word_count

Statistics = NDArray[np.float64]

DEFAULT_RESAMPLES = 5000
_LENGTH_EDGES = [10, 20, 30, 40, 50]
_DRAWS_AT_ONCE = 2_000_000


@dataclass
class SystemScores:
    name: str
    outputs: list[str]
    scores: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    p_values: dict[str, float] = field(default_factory=dict)
    bleu_by_length: list[float] = field(default_factory=list)
    repetition: float = 0.0


@dataclass(frozen=True)
class Comparison:
    systems: list[SystemScores]
    references: list[list[str]]
    sources: list[str] | None
    signatures: dict[str, str]
    resamples: int
    length_bins: dict[str, int]
    reference_repetition: float
    statistics: dict[str, Statistics]


def compare(
    outputs: list[tuple[str, list[str]]],
    references: list[list[str]],
    sources: list[str] | None,
    metric_names: list[str],
    settings: MetricSettings,
    resamples: int = DEFAULT_RESAMPLES,
    workers: int = 1,
) -> Comparison:
    systems = [SystemScores(name, lines) for name, lines in outputs]
    reference_words = list(map(settings.words, references[0]))
    bins = length_bins(list(map(word_count, sources)) if sources else list(map(len, reference_words)))
    metrics = {name: settings.metric(name) for name in metric_names}
    statistics = sentence_statistics(
        [system.outputs for system in systems], references, metric_names, settings, workers
    )
    for name, metric in metrics.items():
        resampled = bootstrap(metric, statistics[name], resamples)
        for number, (system, own) in enumerate(zip(systems, statistics[name], strict=True)):
            system.scores[name] = metric.score(own.sum(0).tolist())
            if name == "bleu":
                system.bleu_by_length = [metric.score(own[rows].sum(0).tolist()) for rows in bins.values()]
            if resamples:
                low, high = np.percentile(resampled[number], [2.5, 97.5]).tolist()
                system.intervals[name] = low, high
            if resamples and number:
                system.p_values[name] = p_value(resampled[number] - resampled[0])
    for system in systems:
        system.repetition = repetition(list(map(settings.words, system.outputs)))
    signatures = {name: metric.signature(reference_count(references)) for name, metric in metrics.items()}
    sizes = {label: len(rows) for label, rows in bins.items()}
    return Comparison(
        systems, references, sources, signatures, resamples, sizes, repetition(reference_words), statistics
    )


def sentence_statistics(
    outputs: list[list[str]], references: list[list[str]], names: list[str], settings: MetricSettings, workers: int
) -> dict[str, Statistics]:
    """[systems, sentences, statistics] for each metric."""
    chunks = chunked(zip(*references, *outputs, strict=True), 200)
    work = partial(_chunk_statistics, names, settings, len(references))
    # BLEU alone is mostly tokenizing, which this process has to do anyway, and sacreBLEU remembers.
    found = list(ordered_map(work, chunks, workers if len(references[0]) > 400 and names != ["bleu"] else 1))
    return {name: np.concatenate([chunk[name] for chunk in found], axis=1) for name in names}


def _chunk_statistics(
    names: list[str], settings: MetricSettings, files: int, rows: list[tuple[str, ...]]
) -> dict[str, Statistics]:
    columns = list(zip(*rows, strict=True))
    references, outputs = columns[:files], columns[files:]
    metrics = {name: settings.metric(name) for name in names}
    return {
        name: np.array([metric.statistics(lines, references) for lines in outputs], dtype=np.float64)
        for name, metric in metrics.items()
    }


def bootstrap(metric: Metric, statistics: Statistics, resamples: int) -> NDArray[np.float64]:
    """[systems, resamples] scores. Every system and metric is scored on the same resampled test sets."""
    rng, sentences = np.random.default_rng(12345), statistics.shape[1]
    scores: list[list[float]] = [[] for _ in statistics]
    for block in chunked(range(resamples), max(1, _DRAWS_AT_ONCE // sentences)):
        drawn = rng.integers(sentences, size=(len(block), sentences))
        counts = np.array([np.bincount(row, minlength=sentences) for row in drawn], dtype=np.float64)
        for own, totals in zip(scores, counts @ statistics, strict=True):
            own.extend(map(metric.score, totals.tolist()))
    return np.array(scores)


def p_value(differences: NDArray[np.float64]) -> float:
    """Two-sided: twice the share of resamples in which the usual winner does not win."""
    rarer = min((differences <= 0).sum(), (differences >= 0).sum())
    return min(1.0, 2 * float(rarer + 1) / (len(differences) + 1))


def length_bins(lengths: list[int]) -> dict[str, NDArray[np.int64]]:
    lows = [1, *(edge + 1 for edge in _LENGTH_EDGES)]
    labels = [*(f"{low}-{high}" for low, high in zip(lows, _LENGTH_EDGES, strict=False)), f"{lows[-1]}+"]
    places = np.searchsorted(_LENGTH_EDGES, lengths)
    return {labels[place]: np.flatnonzero(places == place) for place in np.unique(places)}
