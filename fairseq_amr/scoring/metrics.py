"""Metrics as statistics that add up over sentences, so that any subset is scored without a second pass."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Protocol
lazy from importlib.metadata import version

from sacrebleu.metrics import BLEU, CHRF, TER, lib_ter
lazy from nltk.stem.snowball import SnowballStemmer
lazy from nltk.translate.meteor_score import meteor_score

from fairseq_amr.errors import UserError
from fairseq_amr.patching import replaced
from fairseq_amr.text.languages import STEMMERS, short_code, tokenizer_for
from fairseq_amr.text.lines import is_blank
lazy from fairseq_amr.scoring.edit_distance import EditDistance

TITLES = {"bleu": "BLEU", "ter": "TER", "chrf": "chrF", "meteor": "METEOR"}
# The sum of the lines' squared lengths at which TER takes longer than loading Numba.
_WORTH_COMPILING = 1_000_000


class Metric(Protocol):
    def statistics(self, outputs: Sequence[str], references: Sequence[Sequence[str]]) -> list[list[float]]:
        """A row for each sentence. `references` has one list for each reference file."""

    def score(self, totals: list[float]) -> float: ...

    def signature(self, references: int) -> str: ...


@dataclass(frozen=True)
class MetricSettings:
    """`tokenizer` is sacreBLEU's name for one. `language` is a short code, which picks METEOR's stemmer."""

    tokenizer: str = "13a"
    lowercase: bool = False
    language: str | None = None
    # What suits the text, whichever tokenizer BLEU was told to use.
    natural_tokenizer: str = "13a"

    @classmethod
    def suiting(
        cls, references: Sequence[str], code: str | None, tokenizer: str | None = None, lowercase: bool = False
    ) -> MetricSettings:
        natural = tokenizer_for(code, references)
        return cls(tokenizer or natural, lowercase, short_code(code), natural)

    @cached_property
    def _bleu(self) -> BLEU:
        logging.getLogger("sacrebleu").setLevel(logging.ERROR)
        try:
            return BLEU(self.lowercase, force=True, tokenize=self.tokenizer)
        except (KeyError, RuntimeError, ImportError) as error:
            raise UserError(f"sacreBLEU cannot use that tokenizer; name another with --tokenize. {error}") from None

    def words(self, line: str) -> list[str]:
        return self._bleu._preprocess_segment(line).split()

    def metric(self, name: str) -> Metric:
        if name == "bleu":
            return SacreMetric(self._bleu)
        if name == "chrf":
            return SacreMetric(CHRF(lowercase=self.lowercase))
        if name == "ter":
            return self._ter()
        return Meteor(self)

    def sentence_scores(self, name: str, statistics: list[list[float]]) -> list[float]:
        """One sentence may have no 4-gram, so its BLEU counts only the orders that it has, as sacreBLEU's does."""
        metric = SacreMetric(BLEU(effective_order=True)) if name == "bleu" else self.metric(name)
        return list(map(metric.score, statistics))

    def _ter(self) -> Metric:
        """sacreBLEU's TER can split Chinese and Japanese. Other unspaced text is split for it."""
        if self.natural_tokenizer == "13a" or self.tokenizer == "none":
            return SacreMetric(TER())
        if self.natural_tokenizer == "zh":
            return SacreMetric(TER(normalized=True, asian_support=True))
        return SacreMetric(TER(), self)


@dataclass(frozen=True)
class SacreMetric:
    """Uses the two methods that sacreBLEU's own significance tests are built on."""

    library: Any
    splitter: MetricSettings | None = None

    def statistics(self, outputs: Sequence[str], references: Sequence[Sequence[str]]) -> list[list[float]]:
        def split(line: str) -> str:
            return " ".join(self.splitter.words(line)) if self.splitter else line

        # None is sacreBLEU's mark for a missing reference.
        given = [[*map(split, present(own)), *[None] * len(own)][: len(own)] for own in zip(*references, strict=True)]
        with self._edit_distance_for(outputs):
            return self.library._extract_corpus_statistics(list(map(split, outputs)), list(zip(*given, strict=True)))

    def _edit_distance_for(self, outputs: Sequence[str]) -> AbstractContextManager[None]:
        if not isinstance(self.library, TER) or sum(len(line) ** 2 for line in outputs) < _WORTH_COMPILING:
            return nullcontext()
        return replaced(lib_ter, "BeamEditDistance", EditDistance)

    def score(self, totals: list[float]) -> float:
        return self.library._compute_score_from_stats(totals).score

    def signature(self, references: int) -> str:
        self.library.num_refs = references
        return str(self.library.get_signature()) + (f"|split:{self.splitter.tokenizer}" if self.splitter else "")


@dataclass(frozen=True)
class Meteor:
    """NLTK's METEOR, averaged over sentences. It has no synonym stage, which would need a download."""

    settings: MetricSettings

    def statistics(self, outputs: Sequence[str], references: Sequence[Sequence[str]]) -> list[list[float]]:
        words, stages = self.settings.words, _MeteorStages(self.settings.language)
        return [
            [meteor_score(list(map(words, present(wanted))), words(output), stemmer=stages, wordnet=stages), 1]
            for output, *wanted in zip(outputs, *references, strict=True)
        ]

    def score(self, totals: list[float]) -> float:
        return 100 * totals[0] / totals[1]

    def signature(self, references: int) -> str:
        stemmer = STEMMERS.get(self.settings.language or "")
        stages = f"exact+stem({stemmer})" if stemmer else "exact"
        count, tokenizer = references if references > 0 else "var", self.settings.tokenizer
        return f"nrefs:{count}|case:lc|tok:{tokenizer}|stages:{stages}|mean of sentences|nltk:{version('nltk')}"


class _MeteorStages:
    def __init__(self, language: str | None) -> None:
        self.stem = cache(SnowballStemmer(STEMMERS[language]).stem) if language in STEMMERS else str

    def synsets(self, word: str) -> list[object]:
        return []


def present(references: Sequence[str]) -> Sequence[str]:
    """A sentence's references. A blank line among several stands for none, and not for an empty translation."""
    return [line for line in references if not is_blank(line)] or references[:1]


def reference_count(references: Sequence[Sequence[str]]) -> int:
    """For signatures: -1 if it varies."""
    counts = {len(present(own)) for own in zip(*references, strict=True)}
    return counts.pop() if len(counts) == 1 else -1


def repetition(sentences: list[list[str]]) -> float:
    """The percentage of word pairs that repeat an earlier pair of their sentence."""
    pairs = [list(pairwise(words)) for words in sentences]
    return 100 * sum(len(own) - len(set(own)) for own in pairs) / max(sum(map(len, pairs)), 1)
