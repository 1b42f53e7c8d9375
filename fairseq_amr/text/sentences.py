"""Cuts a line that holds several sentences into parts that a model can take, and joins their translations."""

from collections.abc import Callable, Iterable

import sentencex

from fairseq_amr.text.languages import joins_without_spaces, short_code
from fairseq_amr.text.lines import is_blank


def split_sentences(line: str, language: str, is_long: Callable[[str], bool]) -> list[str]:
    """A line of ordinary length stays whole, as in training."""
    if not is_long(line):
        return [line]
    code = short_code(language) or "en"
    parts = [part.strip() for part in sentencex.segment(code, line) if not is_blank(part)]
    # Thai and Lao end a sentence with a space, and have none between words.
    return [piece for part in parts for piece in _halved(part, is_long)] if code in ("th", "lo") else parts or [line]


def _halved(text: str, is_long: Callable[[str], bool]) -> list[str]:
    spaces = [place for place, character in enumerate(text) if character == " "]
    if not spaces or not is_long(text):
        return [text]
    cut = min(spaces, key=lambda place: abs(place - len(text) / 2))
    return _halved(text[:cut].strip(), is_long) + _halved(text[cut:].strip(), is_long)


def join_sentences(parts: Iterable[str], language: str) -> str:
    return ("" if joins_without_spaces(language) else " ").join(parts)
