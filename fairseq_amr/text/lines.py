"""Lines of a user's file: UTF-8, with or without a byte-order mark, perhaps gzipped."""

import gzip
import shutil
import tempfile
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import regex

from fairseq_amr.errors import UserError

_VISIBLE = regex.compile(r"[^\s\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}\u2800]")


def find_file(path: Path) -> Path | None:
    """The file itself or its gzipped form."""
    return next((found for found in (path, Path(f"{path}.gz")) if found.exists()), None)


def require_file(path: Path, advice: str = "") -> Path:
    found = find_file(path)
    if found is None:
        raise UserError(f"{path} does not exist. {advice}".rstrip())
    return found


@contextmanager
def rereadable(path: Path | None) -> Iterator[Path]:
    """A file that can be read twice. Standard input (None) and pipes are copied to a temporary one."""
    if path is not None and require_file(path).is_file():
        yield require_file(path)
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, path.name if path else "standard input")
        with copy.open("wb") as output, open(path or 0, "rb", closefd=bool(path)) as stream:
            shutil.copyfileobj(stream, output)
        yield copy


def read_undecoded(path: Path | None) -> Iterator[str]:
    """Lines with their ends. Bytes that are not UTF-8 stay as surrogates, for `is_utf8` to find."""
    opener: Any = gzip.open if path and path.suffix == ".gz" else partial(open, closefd=bool(path))
    try:
        # Only a line feed ends a line: corpora hold stray carriage returns.
        with opener(path or 0, "rt", encoding="utf-8-sig", errors="surrogateescape", newline="\n") as file:
            first = file.readline()
            if not first.endswith("\n") and "\r" in first.rstrip():
                raise UserError(
                    f"{path or 'Standard input'} has bare carriage returns and no line feed. Save it with LF or CRLF."
                )
            yield from [first] if first else []
            yield from file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file: {error}") from None


def is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def read_lines(path: Path | None) -> Iterator[str]:
    """None is standard input."""
    for number, line in enumerate(read_undecoded(path), 1):
        if not line.isascii() and not is_utf8(line):
            raise UserError(f"{path or 'Standard input'}, line {number}: this is not UTF-8. Save the file as UTF-8.")
        yield line.rstrip("\r\n")


def is_blank(line: str) -> bool:
    """A line of invisible characters looks empty to whoever made the file."""
    return not _VISIBLE.search(line)


def composed(text: str) -> str:
    """Some keyboards and programs write an accent as a character of its own, which a model would not recognize."""
    return unicodedata.normalize("NFC", text)


def carriage_return_hint(path: Path | str, lines: Iterable[str] | None = None) -> str:
    """A likely cause of line counts that disagree, as a sentence to append, or nothing."""
    for number, line in enumerate(read_lines(Path(path)) if lines is None else lines, 1):
        if "\r" in line:
            return (
                f" Line {number} of {path} holds a bare carriage return, which some "
                "editors take for a line end. Replace it with a space or a line feed, whichever was meant."
            )
    return ""
