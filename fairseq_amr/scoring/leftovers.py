"""What a pipeline left in a file of sentences, and which would change its scores: markup, subwords, escapes."""

import re
from collections.abc import Callable
from pathlib import Path

from fairseq_amr.errors import UserError
from fairseq_amr.text import moses
from fairseq_amr.text.pieces import SPACE_MARK, decode_byte_pieces

_MARKUP = re.compile(r"\s*<(?:\?xml|/?(?:seg|doc|p|refset|tstset|srcset|dataset|tmx|tuv?|xliff)\b)", re.IGNORECASE)
_ESCAPE = re.compile(r"&(?:apos|quot|amp|lt|gt|#91|#93|#124);")
_SUBWORDS: dict[str, tuple[re.Pattern[str], Callable[[str], str]]] = {
    "@@": (re.compile(r"[^\s@]@@ \S"), lambda line: re.sub(r"@@( |$)", "", line)),
    SPACE_MARK: (
        re.compile(f"^{SPACE_MARK}"),
        lambda line: decode_byte_pieces(line.replace(" ", "").replace(SPACE_MARK, " ")).strip(),
    ),
    "##": (re.compile(r"\w ##\w"), lambda line: re.sub(r" ##(?=\S)", "", line)),
    "@-@": (re.compile(r"\S @-@ \S"), lambda line: line.replace(" @-@ ", "-")),
    "special symbols": (
        re.compile(r"^<(?:s|pad)>|</s>\s*(?:<pad>\s*)*$"),
        lambda line: re.sub(r"<(?:/?s|pad)>", "", line).strip(),
    ),
}
# Real text may hold any of these now and then.
_SHARE_OF_LINES = 0.02


def refuse_markup(path: Path, lines: list[str]) -> None:
    if 2 * sum(bool(_MARKUP.match(line)) for line in lines) > len(lines):
        raise UserError(f"{path} is SGML or XML, whose tags would count as words. Save its sentences, one a line.")


def remove_leftovers(files: list[tuple[Path, list[str]]]) -> list[str]:
    """Changes the lines in place, and gives a note for each change."""
    notes = []
    for path, lines in files:
        for mark, (pattern, joined) in _SUBWORDS.items():
            if sum(bool(pattern.search(line)) for line in lines) > _SHARE_OF_LINES * len(lines):
                lines[:] = map(joined, lines)
                notes.append(f"{path} still holds subword marks ({mark}). They are undone before it is scored.")
    escaped = [any(map(_ESCAPE.search, lines)) for _, lines in files]
    # Where every file is escaped, the text is scored as it was published.
    if not all(escaped):
        for (path, lines), has_escapes in zip(files, escaped, strict=True):
            if has_escapes:
                lines[:] = map(moses.unescape, lines)
                notes.append(f"{path} holds escapes such as &apos;, and another file does not. They are undone.")
    return notes
