"""What a search is given, and what it gives."""

from dataclasses import dataclass

from fairseq_amr.search.generator import DEFAULT_MAX_LEN_A, DEFAULT_MAX_LEN_B
from fairseq_amr.text.sentences import join_sentences


@dataclass(frozen=True)
class SearchOptions:
    """`max_tokens` and `batch_size` bound a batch. An output has at most `max_len_a * source + max_len_b` pieces."""

    beam: int = 5
    nbest: int = 1
    lenpen: float = 1.0
    max_len_a: float = DEFAULT_MAX_LEN_A
    max_len_b: int = DEFAULT_MAX_LEN_B
    max_tokens: int = 4096
    batch_size: int = 256
    split: bool = True  # whether a line far longer than the training sentences is cut into sentences


@dataclass(frozen=True)
class Translation:
    """`score` is the mean natural log-probability of a piece, under the length penalty. Tree models give `conllu`."""

    text: str
    score: float
    conllu: str | None


@dataclass(frozen=True)
class Result:
    """Best first. A blank sentence has no translation, nor has one that is too long, which `problem` then says."""

    translations: list[Translation]
    problem: str | None = None

    @property
    def text(self) -> str:
        return self.translations[0].text if self.translations else ""

    @classmethod
    def joined(cls, parts: list[Result], language: str) -> Result:
        """A line's, from its sentences'. If one has no translation, the line has none, so that no gap goes unseen."""
        if len(parts) == 1:
            return parts[0]
        translations = [
            Translation(
                join_sentences((each.text for each in own), language),
                sum(each.score for each in own) / len(own),
                "\n\n".join(each.conllu for each in own if each.conllu) or None,
            )
            for own in zip(*(part.translations for part in parts), strict=False)
        ]
        worst_first = sorted(parts, key=lambda part: bool(part.translations))
        return cls(translations, next(filter(None, (part.problem for part in worst_first)), None))
