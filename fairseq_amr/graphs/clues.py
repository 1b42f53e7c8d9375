"""Small fixed-size traces of sentences and graphs, so that millions can be compared in memory."""

import html
import re
import unicodedata
import zlib
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from fairseq_amr.graphs.levi import LeviGraph, is_role
from fairseq_amr.graphs.records import Record
from fairseq_amr.text.lines import is_blank
from fairseq_amr.text.pieces import SPACE_MARK, decode_byte_pieces

_STEM_BITS = 256
_STEM_LENGTH = 4

# `exact` and `loose` hash the sentence, or are 0 where there is none. `stems` is a Bloom filter.
CLUE = np.dtype([("exact", "u8"), ("loose", "u8"), ("blank", "?"), ("stems", "u8", _STEM_BITS // 64)])
Clue = tuple[int, int, bool, tuple[int, ...]]

_NO_STEMS = (0,) * (_STEM_BITS // 64)
_WORD = re.compile(r"[^\W_]+")
_BRACKET_NAME = re.compile(r"-[LR][RSC]B-", re.IGNORECASE)
_MOSES_ESCAPE = re.compile(r"&(?:amp;)*(?:amp|apos|quot|lt|gt|#\d{2,3});")


def plain_text(line: str) -> str:
    """The line without subword marks and Moses escapes."""
    if SPACE_MARK in line:
        line = decode_byte_pieces(line.replace(" ", "").replace(SPACE_MARK, " "))
    if "@@" in line:
        line = line.replace("@@ ", "")
    if "&" in line:
        line = _MOSES_ESCAPE.sub(lambda found: html.unescape(re.sub("(?:amp;)+(?=.)", "", found[0])), line)
    if "B-" in line or "b-" in line:
        line = _BRACKET_NAME.sub(" ", line)
    return line if line.isascii() else unicodedata.normalize("NFKC", line)


def loose_text(line: str) -> str:
    """What must agree between a graph's sentence and its line: letters and digits, in any case."""
    return "".join(_WORD.findall(plain_text(line).casefold()))


def sentence_clue(sentence: str, with_stems: bool = False) -> Clue:
    plain = plain_text(sentence)
    words = _WORD.findall(plain.casefold())
    exact = "".join(plain.split())
    return _hash(exact), _hash("".join(words)), is_blank(exact), _bloom(words) if with_stems else _NO_STEMS


def sentence_key(sentence: str) -> int:
    return _hash(loose_text(sentence))


def graph_clue(record: Record, graph: LeviGraph | None) -> Clue:
    if sentence := record.sentence:
        return sentence_clue(sentence)
    labels = graph.labels if graph else []
    return 0, 0, record.is_blank_line, _bloom(label for label in labels if not is_role(label))


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=8).digest(), "little") or 1


def _bloom(words: Iterable[str]) -> tuple[int, ...]:
    bits = 0
    for word in words:
        bits |= _stem_bit(word)
    return tuple((bits >> shift) & (2**64 - 1) for shift in range(0, _STEM_BITS, 64))


@lru_cache(maxsize=2**16)
def _stem_bit(word: str) -> int:
    found = _WORD.search(word.casefold())
    return 1 << zlib.crc32(found[0][:_STEM_LENGTH].encode()) % _STEM_BITS if found else 0
