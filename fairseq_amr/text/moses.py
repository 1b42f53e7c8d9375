"""Moses tokenization that moves spaces and nothing else. Escapes are a separate step."""

import re
from functools import cache
from typing import Any

lazy from sacremoses import MosesDetokenizer, MosesTokenizer

# Text that is tokenized already holds these, and they must stay in one piece.
_ENTITY = r"&(?:[a-z]+|#\d+);"

# Some of Moses's rules are quadratic, and no model takes a line this long.
_MAX_CHARACTERS = 20_000


def tokenize(line: str, language: str) -> str:
    if len(line) > _MAX_CHARACTERS:
        return " ".join(line.split())
    protected = [_ENTITY] if "&" in line and 0 < len(re.findall(_ENTITY, line)) < 1000 else None
    tokens = _tokenizer(language).tokenize(line, escape=False, return_str=True, protected_patterns=protected)
    return _respaced(line, tokens)


def detokenize(line: str, language: str) -> str:
    return _respaced(line, _detokenizer(language).detokenize(line.split(), unescape=False))


def escape(line: str) -> str:
    return _tokenizer("en").escape_xml(line)


def unescape(line: str) -> str:
    return _detokenizer("en").unescape_xml(line)


def _respaced(original: str, result: str) -> str:
    """Moses drops control characters and rewrites its own markers. Such a line keeps its spacing."""
    words = original.split()
    return result if "".join(result.split()) == "".join(words) else " ".join(words)


@cache
def _tokenizer(language: str) -> Any:
    return MosesTokenizer(language)


@cache
def _detokenizer(language: str) -> Any:
    return MosesDetokenizer(language)
