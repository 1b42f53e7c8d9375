"""Subword models: the two kinds that fairseq's --bpe flags name, and those of imported models."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

lazy from sentencepiece import SentencePieceProcessor
lazy from subword_nmt.apply_bpe import BPE

from fairseq_amr.errors import UserError
from fairseq_amr.text.pieces import protected, restored
from fairseq_amr.text.pretrained import PretrainedTokenizer

SENTENCEPIECE = "sentencepiece"
SUBWORD_NMT = "subword_nmt"
PRETRAINED = "pretrained"


@dataclass(frozen=True)
class Subwords:
    kind: str
    model: bytes
    separator: str = "@@"

    @classmethod
    def load(cls, kind: str, path: Path, separator: str = "@@") -> Subwords:
        subwords = cls(kind, path.read_bytes(), separator)
        try:
            subwords.split("a")
        # subword-nmt exits on a bad line.
        except RuntimeError, ValueError, KeyError, SystemExit:
            raise UserError(f"{path} is not a {kind} model.") from None
        return subwords

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process loads the model once, however many chunks bring it."""
        return _shared, (self.kind, self.model, self.separator)

    @cached_property
    def _library(self) -> Any:
        if self.kind == SENTENCEPIECE:
            return SentencePieceProcessor(model_proto=self.model)
        if self.kind == PRETRAINED:
            return PretrainedTokenizer(self.model)
        codes = self.model.decode("utf-8-sig").rstrip(" \t\r\n")
        return BPE(io.StringIO(codes, newline=None), separator=self.separator)

    def split(self, text: str, is_target: bool = False) -> list[str]:
        if self.kind == PRETRAINED:
            return self._library.split(text, is_target)
        if self.kind == SENTENCEPIECE:
            return self._library.encode(protected(text), out_type=str)
        return self._library.segment_tokens(text.split())

    def split_all(self, lines: list[str], threads: int, is_target: bool = False) -> list[list[str]]:
        if self.kind == SENTENCEPIECE:
            return self._library.encode(list(map(protected, lines)), out_type=str, num_threads=threads)
        return [self.split(line, is_target) for line in lines]

    @property
    def is_byte_level(self) -> bool:
        return self.kind == PRETRAINED and self._library.is_byte_level

    def extended(self, sources: Iterable[str], targets: Iterable[str], most_words: int) -> tuple[Subwords, list[str]]:
        """An imported model's, with the pieces that it lacks for this text. Also gives those pieces."""
        model, pieces = self._library.extended(sources, targets, most_words)
        return Subwords(self.kind, model), pieces

    def split_fragment(self, text: str) -> list[str]:
        """Part of a line, whose own leading space, or lack of one, is kept. For models that `prepare` learnt."""
        return self.split(f"\n{text}")[2:]

    def join_fragment(self, pieces: list[str]) -> str:
        return self.join(["<0x0A>", *pieces])[1:]

    def symbols(self, training_text: Iterable[str]) -> list[str]:
        """The pieces that a dictionary needs. subword-nmt's codes do not list them, so the text must."""
        if self.kind == SENTENCEPIECE:
            library = self._library
            numbers = range(library.get_piece_size())
            return [library.id_to_piece(n) for n in numbers if not library.is_control(n) and not library.is_unknown(n)]
        return sorted({piece for line in training_text for piece in self.split(line)})

    def join(self, pieces: list[str]) -> str:
        if self.kind == SENTENCEPIECE:
            return restored(self._library.decode_pieces(pieces))
        if self.kind == PRETRAINED:
            return self._library.join(pieces)
        return (" ".join(pieces) + " ").replace(f"{self.separator} ", "").rstrip()


@lru_cache(maxsize=1)
def _shared(kind: str, model: bytes, separator: str) -> Subwords:
    return Subwords(kind, model, separator)
