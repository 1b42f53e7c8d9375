"""Metrics as statistics that add up over sentences, so that any subset is scored without a second pass."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Protocol

from sacrebleu.metrics import BLEU, CHRF, TER

from fairseq_amr.errors import UserError

TITLES = {"bleu": "BLEU", "ter": "TER", "chrf": "chrF", "meteor": "METEOR"}

_STEMMERS = {
    "ar": "arabic", "da": "danish", "de": "german", "en": "english", "es": "spanish", "fi": "finnish",
    "fr": "french", "hu": "hungarian", "it": "italian", "nl": "dutch", "no": "norwegian", "pt": "portuguese",
    "ro": "romanian", "ru": "russian", "sv": "swedish",
}  # fmt: skip


class Metric(Protocol):
    def statistics(self, outputs: Sequence[str], references: Sequence[Sequence[str]]) -> list[list[float]]:
        """A row for each sentence. `references` has one list for each reference file."""

    def score(self, totals: list[float]) -> float: ...

    def signature(self, references: int) -> str: ...


@dataclass(frozen=True)
class MetricSettings:
    """`language` is the target's code. It picks METEOR's stemmer and, unless one is named, BLEU's tokenizer."""

    tokenize: str | None = None
    lowercase: bool = False
    language: str | None = None

    @cached_property
    def _bleu(self) -> BLEU:
        logging.getLogger("sacrebleu").setLevel(logging.ERROR)
        try:
            return BLEU(self.lowercase, force=True, tokenize=self.tokenize, trg_lang=self.language or "")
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
            unspaced = self.language in ("zh", "ja")
            return SacreMetric(TER(normalized=unspaced, asian_support=unspaced))
        return Meteor(self)


@dataclass(frozen=True)
class SacreMetric:
    """Uses the two methods that sacreBLEU's own significance tests are built on."""

    library: Any

    def statistics(self, outputs: Sequence[str], references: Sequence[Sequence[str]]) -> list[list[float]]:
        return self.library._extract_corpus_statistics(outputs, references)

    def score(self, totals: list[float]) -> float:
        return self.library._compute_score_from_stats(totals).score

    def signature(self, references: int) -> str:
        self.library.num_refs = references
        return str(self.library.get_signature())


@dataclass(frozen=True)
class Meteor:
    """NLTK's METEOR, averaged over sentences. It has no synonym stage, which would need a download."""

    settings: MetricSettings

    def statistics(self, outputs: Sequence[str], references: Sequence[Sequence[str]]) -> list[list[float]]:
        from nltk.translate.meteor_score import meteor_score

        words, stages = self.settings.words, _MeteorStages(self.settings.language)
        return [
            [meteor_score(list(map(words, wanted)), words(output), stemmer=stages, wordnet=stages), 1]
            for output, *wanted in zip(outputs, *references, strict=True)
        ]

    def score(self, totals: list[float]) -> float:
        return 100 * totals[0] / totals[1]

    def signature(self, references: int) -> str:
        from importlib.metadata import version

        stemmer = _STEMMERS.get(self.settings.language or "")
        stages = f"exact+stem({stemmer})" if stemmer else "exact"
        return f"nrefs:{references}|case:lc|stages:{stages}|mean of sentences|nltk:{version('nltk')}"


class _MeteorStages:
    def __init__(self, language: str | None) -> None:
        from nltk.stem.snowball import SnowballStemmer

        self.stem = cache(SnowballStemmer(_STEMMERS[language]).stem) if language in _STEMMERS else str

    def synsets(self, word: str) -> list[object]:
        return []


def repetition(sentences: list[list[str]]) -> float:
    """The percentage of word pairs that repeat an earlier pair of their sentence."""
    pairs = [list(pairwise(words)) for words in sentences]
    return 100 * sum(len(own) - len(set(own)) for own in pairs) / max(sum(map(len, pairs)), 1)
