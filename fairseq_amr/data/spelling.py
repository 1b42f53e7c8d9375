"""The text that a dictionary's symbols spell, whatever tokenizer and subword model made them."""

from collections.abc import Sequence
from functools import partial

from fairseq_amr.data.vocabulary import SPECIAL_SYMBOLS
from fairseq_amr.text.pieces import SPACE_MARK, spelling_of
from fairseq_amr.text.pretrained import bytes_of
from fairseq_amr.text.subwords import Subwords


class Spelling:
    def __init__(self, symbols: Sequence[str], subwords: Subwords | None) -> None:
        separator = subwords.separator if subwords else "@@"
        marks_spaces = any(symbol.startswith(SPACE_MARK) for symbol in symbols)
        spell = partial(_spelt, marks_spaces, separator)
        own = map(bytes_of if subwords and subwords.is_byte_level else spell, symbols[len(SPECIAL_SYMBOLS) :])
        unknown = "\ufffd" if marks_spaces else "\ufffd "
        self.of = [b"", b"", b"", unknown.encode(), *own]
        # A character that is spelt in bytes is counted at its first.
        self.widths = [sum(byte & 0xC0 != 0x80 for byte in spelling) for spelling in self.of]
        self._in_word = [not spelling.isascii() or spelling.strip()[:1].isalnum() for spelling in self.of]

    def text(self, tokens: Sequence[int]) -> str:
        return b"".join([self.of[token] for token in tokens]).decode(errors="replace")

    def starts_word(self, previous: int, token: int) -> bool:
        """Spaces and ASCII punctuation part words. A piece that is only a space belongs to the word after it."""
        before = self.of[previous]
        goes_on = before == b" " or (self._in_word[previous] and self._in_word[token] and before[-1:] != b" ")
        return self.of[token][:1] == b" " or not goes_on


def _spelt(marks_spaces: bool, separator: str, symbol: str) -> bytes:
    if not marks_spaces:
        return (symbol.removesuffix(separator) if symbol.endswith(separator) else f"{symbol} ").encode()
    return spelling_of(symbol)
