"""How long a sentence is, in any script and however it is tokenized."""

import re

import regex

from fairseq_amr.text.lines import is_blank

HAN_AND_KANA = r"\p{Han}\p{Hiragana}\p{Katakana}"
UNSPACED_ALPHABETS = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"

_WORD = re.compile(r"[^\W_]\S*")
# Below Thai, every script has spaces.
_MAY_BE_UNSPACED = re.compile(r"[\u0e00-\u1dff\u2e80-\U0010ffff]")
_DENSE = regex.compile(f"[{HAN_AND_KANA}]")
_SPELT = regex.compile(rf"[{UNSPACED_ALPHABETS}]\p{{M}}*")


def word_count(line: str) -> int:
    """Marks that stand alone are no words. Without spaces, two Chinese or Japanese characters make one, or three
    letters of an alphabet such as Thai's."""
    unspaced = 0
    if not line.isascii() and _MAY_BE_UNSPACED.search(line):
        rest, dense = _DENSE.subn(" ", line)
        rest, spelt = _SPELT.subn(" ", rest)
        line, unspaced = rest, -(-dense // 2) - (-spelt // 3)
    return len(_WORD.findall(line)) + unspaced or int(not is_blank(line))


def is_unspaced(text: str) -> bool:
    """Whether it starts in a script that is written without spaces."""
    return bool(_DENSE.match(text) or _SPELT.match(text))
