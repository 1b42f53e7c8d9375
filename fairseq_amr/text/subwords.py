"""Subword models: the two kinds that fairseq's --bpe flags name."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from fairseq_amr.errors import UserError

SENTENCEPIECE = "sentencepiece"
SUBWORD_NMT = "subword_nmt"

SPACE_MARK = "▁"
# SentencePiece reads its own space mark as a space, so text that holds one carries a noncharacter.
# Text that holds that noncharacter is escaped in turn.
_STAND_INS = {SPACE_MARK: "\ufdd0", "\ufdd0": "\ufdd1\ufdd2", "\ufdd1": "\ufdd1\ufdd1"}
_ORIGINALS = {stand_in: original for original, stand_in in _STAND_INS.items()}
_NEEDS_STAND_IN, _STAND_IN = re.compile("|".join(_STAND_INS)), re.compile("|".join(_ORIGINALS))
_BYTE_PIECES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")


def decode_byte_pieces(text: str) -> str:
    """SentencePiece spells a character that it lacks in pieces such as `<0xC3>`."""
    return _BYTE_PIECES.sub(lambda found: bytes.fromhex(re.sub("<0x|>", "", found[0])).decode(errors="replace"), text)


def _protected(text: str) -> str:
    return text if text.isascii() else _NEEDS_STAND_IN.sub(lambda found: _STAND_INS[found[0]], text)


@dataclass(frozen=True)
class Subwords:
    kind: str
    model: bytes
    separator: str = "@@"

    @classmethod
    def load(cls, kind: str, path: Path, separator: str = "@@") -> "Subwords":
        subwords = cls(kind, path.read_bytes(), separator)
        try:
            subwords.split("a")
        # subword-nmt exits on a bad line.
        except (RuntimeError, ValueError, SystemExit):
            raise UserError(f"{path} is not a {kind} model.") from None
        return subwords

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process loads the model once, however many chunks bring it."""
        return _shared, (self.kind, self.model, self.separator)

    @cached_property
    def _library(self) -> Any:
        if self.kind == SENTENCEPIECE:
            from sentencepiece import SentencePieceProcessor

            return SentencePieceProcessor(model_proto=self.model)
        from subword_nmt.apply_bpe import BPE

        codes = self.model.decode("utf-8-sig").rstrip(" \t\r\n")
        return BPE(io.StringIO(codes, newline=None), separator=self.separator)

    def split(self, text: str) -> list[str]:
        if self.kind == SENTENCEPIECE:
            return self._library.encode(_protected(text), out_type=str)
        return self._library.segment_tokens(text.split())

    def split_all(self, lines: list[str], threads: int) -> list[list[str]]:
        if self.kind == SENTENCEPIECE:
            return self._library.encode(list(map(_protected, lines)), out_type=str, num_threads=threads)
        return list(map(self.split, lines))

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
            return _STAND_IN.sub(lambda found: _ORIGINALS[found[0]], self._library.decode_pieces(pieces))
        return (" ".join(pieces) + " ").replace(f"{self.separator} ", "").rstrip()


@lru_cache(maxsize=1)
def _shared(kind: str, model: bytes, separator: str) -> Subwords:
    return Subwords(kind, model, separator)
