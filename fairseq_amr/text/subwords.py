"""Subword models: the two kinds that fairseq's --bpe flags name."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_amr.errors import UserError

SENTENCEPIECE = "sentencepiece"
SUBWORD_NMT = "subword_nmt"

SPACE_MARK = "▁"
# SentencePiece reads its own space mark as a space, so text that holds one carries this noncharacter.
_LITERAL_SPACE_MARK = "\ufdd0"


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

    @cached_property
    def _library(self) -> Any:
        if self.kind == SENTENCEPIECE:
            from sentencepiece import SentencePieceProcessor

            return SentencePieceProcessor(model_proto=self.model)
        from subword_nmt.apply_bpe import BPE

        return BPE(io.StringIO(self.model.decode("utf-8-sig"), newline=None), separator=self.separator)

    def split(self, text: str) -> list[str]:
        if self.kind == SENTENCEPIECE:
            return self._library.encode(text.replace(SPACE_MARK, _LITERAL_SPACE_MARK), out_type=str)
        return self._library.segment_tokens(text.split())

    def join(self, pieces: list[str]) -> str:
        if self.kind == SENTENCEPIECE:
            return self._library.decode_pieces(pieces).replace(_LITERAL_SPACE_MARK, SPACE_MARK)
        return (" ".join(pieces) + " ").replace(f"{self.separator} ", "").rstrip()
