"""What every parser must do, whatever its library does."""

import gc
import importlib
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from fairseq_amr.errors import UserError
from fairseq_amr.graphs.levi import GraphError
from fairseq_amr.graphs.records import record_from_text
from fairseq_amr.text.lines import is_blank

MAX_SENTENCE_CHARACTERS = 10_000

# A graph's text, or why there is none.
Outcome = str | GraphError


@dataclass(frozen=True)
class ParserOptions:
    """None is the parser's own choice."""

    batch_size: int | None = None
    beam: int | None = None
    precision: str = "fp32"


class Parser(ABC):
    graph_format: str
    chunk_lines: int

    @abstractmethod
    def parse_batch(self, sentences: list[str]) -> list[Outcome]:
        """May raise, for any of the sentences."""

    @abstractmethod
    def comments(self, number: int, sentence: str) -> str:
        """The lines that open a record."""

    def records(self, lines: list[str], first_number: int) -> list[tuple[str, str | None]]:
        """For each line its record, ending in a blank line, and the cause if it failed."""
        sentences = ["" if is_blank(line) else " ".join(line.split()) for line in lines]
        wanted = [sentence for sentence in sentences if 0 < len(sentence) <= MAX_SENTENCE_CHARACTERS]
        outcomes = iter(self._parse_apart_on_error(wanted))
        records: list[tuple[str, str | None]] = []
        for number, sentence in enumerate(sentences, first_number):
            head = self.comments(number, sentence)
            if not sentence:
                records.append((f"{head}\n\n", None))
                continue
            try:
                if len(sentence) > MAX_SENTENCE_CHARACTERS:
                    raise GraphError(f"more than {MAX_SENTENCE_CHARACTERS:,} characters")
                records.append((f"{head}\n{self._checked(next(outcomes))}\n\n", None))
            except GraphError as error:
                cause = " ".join(str(error).replace("::", ":").split())[:200]
                records.append((f"{head}\n# failed: {cause}\n\n", cause))
        return records

    def _checked(self, outcome: Outcome) -> str:
        if isinstance(outcome, GraphError):
            raise outcome
        record_from_text(outcome).parse(self.graph_format)
        return "\n".join(line for line in outcome.split("\n") if line.strip() and not line.lstrip().startswith("#"))

    def _parse_apart_on_error(self, sentences: list[str]) -> list[Outcome]:
        """One sentence that crashes the library does not cost its batch, and a batch too large is halved."""
        try:
            return self.parse_batch(sentences) if sentences else []
        except Exception as error:
            cause = f"the parser raised {type(error).__name__}: {error}"
        # Out here, since the exception's traceback holds all that the failed batch had allocated.
        _free_memory()
        if len(sentences) > 1:
            half = len(sentences) // 2
            return self._parse_apart_on_error(sentences[:half]) + self._parse_apart_on_error(sentences[half:])
        self._require_working()
        return [GraphError(cause)]

    def _require_working(self) -> None:
        """A lost GPU or a broken model must stop the run, and not fail every line that is left."""
        try:
            self.parse_batch(["A test."])
        except Exception as error:
            raise UserError(f"The parser fails on any sentence, with {type(error).__name__}: {error}") from None


def _free_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"This parser needs {module} ({error}). Install fairseq-amr with its '{module}' extra."
        ) from None
