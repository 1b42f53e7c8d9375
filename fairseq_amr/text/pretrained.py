"""A pretrained model's own tokenizer, with pieces added for what it cannot spell."""

import base64
import json
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import regex
lazy from sentencepiece import SentencePieceProcessor
lazy from tokenizers import Tokenizer

from fairseq_amr.text.pieces import BYTE_PIECES, SPACE_MARK, protected, restored, spelling_of

_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_LONGEST_PIECE = 24
# How often a character, and a word, must occur to get a piece of its own.
_COMMON_CHARACTER, _COMMON_WORD = 2, 5

# In a byte-level vocabulary, each byte is written as one printable character.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + n): byte for n, byte in enumerate(_OTHERS)}


def bytes_of(piece: str) -> bytes:
    return bytes(_BYTE_OF[character] for character in piece if character in _BYTE_OF)


class PretrainedTokenizer:
    """`stored` is JSON: an engine for the source and perhaps one for the target, the pieces, and those added since.

    An engine is `{"tokenizers": ...}` in that library's format, or `{"sentencepiece": ...}` in base 64.
    """

    def __init__(self, stored: bytes) -> None:
        self._stored = json.loads(stored)
        self.is_byte_level: bool = self._stored["byte_level"]
        self._added: list[str] = self._stored["added"]
        self._own = frozenset(self._stored["pieces"])
        self._known = self._own.union(self._added)

    @staticmethod
    def store(engines: list[dict[str, Any]], pieces: list[str], is_byte_level: bool) -> bytes:
        stored = {"engines": engines, "pieces": pieces, "byte_level": is_byte_level, "added": []}
        return json.dumps(stored).encode()

    @cached_property
    def _engines(self) -> list[Callable[[str], list[str]]]:
        return list(map(_engine, self._stored["engines"]))

    def split(self, text: str, is_target: bool) -> list[str]:
        """A source is normalized as the model expects. A target must come back exactly."""
        pieces = self._engines[-is_target](text)
        if not self._added or self._spells(pieces, text, is_target):
            return pieces
        words = text.split(" ") if is_target else text.split()
        return [piece for word in words for piece in self._own_split(word, is_target) or self._longest_first(word)]

    def join(self, pieces: list[str]) -> str:
        if self.is_byte_level:
            return b"".join(map(bytes_of, pieces)).decode(errors="replace")
        spelt = b"".join(map(spelling_of, pieces))
        return restored(spelt.decode(errors="replace").removeprefix(" "))

    def extended(self, sources: Iterable[str], targets: Iterable[str], most_words: int) -> tuple[bytes, list[str]]:
        """The tokenizer that spells any text, and this text briefly. Also gives the new pieces."""
        characters: Counter[str] = Counter()
        words: Counter[str] = Counter()
        for is_target, lines in enumerate([] if self.is_byte_level else [sources, targets]):
            for word, count in Counter(word for line in lines for word in line.split(" ") if word).items():
                if not self._own_split(word, bool(is_target)):
                    characters.update({character: count for character in word if character.isprintable()})
                    core = _LETTERS.match(word)
                    if core and len(core[0]) < _LONGEST_PIECE and not self._own_split(core[0], bool(is_target)):
                        words[SPACE_MARK + core[0]] += count
        wanted = [] if self.is_byte_level else [SPACE_MARK, *BYTE_PIECES]
        wanted += sorted(each for each, count in characters.items() if count >= _COMMON_CHARACTER)
        wanted += sorted(each for each, count in words.most_common(most_words) if count >= _COMMON_WORD)
        new = [piece for piece in dict.fromkeys(wanted) if piece not in self._known]
        return json.dumps({**self._stored, "added": self._added + new}).encode(), new

    def _spells(self, pieces: list[str], text: str, is_target: bool) -> bool:
        return self._own.issuperset(pieces) and (not is_target or self.join(pieces) == text)

    def _own_split(self, word: str, is_target: bool) -> list[str] | None:
        pieces = self._engines[-is_target](word)
        return pieces if self._spells(pieces, word, is_target) else None

    def _longest_first(self, word: str) -> list[str]:
        rest, pieces = SPACE_MARK + protected(word), []
        start = 0
        while start < len(rest):
            ends = range(min(len(rest), start + _LONGEST_PIECE), start, -1)
            # Text that spells a byte piece is not that byte.
            end = next((end for end in ends if rest[start:end] in self._known and rest[start:end][:3] != "<0x"), None)
            pieces += [rest[start:end]] if end else [BYTE_PIECES[byte] for byte in rest[start].encode()]
            start = end or start + 1
        return pieces


def _engine(stored: dict[str, Any]) -> Callable[[str], list[str]]:
    if "sentencepiece" in stored:
        processor = SentencePieceProcessor(model_proto=base64.b64decode(stored["sentencepiece"]))
        return lambda text: processor.encode(text, out_type=str)
    tokenizer = Tokenizer.from_str(json.dumps(stored["tokenizers"]))
    tokenizer.encode_special_tokens = True  # a user's text that spells one stays text
    return lambda text: tokenizer.encode(text, add_special_tokens=False).tokens
