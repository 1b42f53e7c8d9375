"""Systems' output, as plain text or as fairseq-generate prints it."""

import re
from pathlib import Path

from fairseq_amr.errors import UserError
from fairseq_amr.text.lines import carriage_return_hint, composed, is_blank, read_lines, require_file

_GENERATED = re.compile(r"([HD])-(\d+)\t\S+(?:\t(.*))?", re.DOTALL)


def read_sentences(path: Path) -> list[str]:
    lines = list(read_lines(require_file(path)))
    if not lines:
        raise UserError(f"{path} is empty.")
    return lines


def read_translations(path: Path) -> list[str]:
    lines = read_sentences(path)
    best: dict[str, dict[int, str]] = {"H": {}, "D": {}}
    for found in filter(None, map(_GENERATED.fullmatch, lines)):
        best[found[1]].setdefault(int(found[2]), found[3] or "")
    # D lines are H lines detokenized.
    by_id = best["D"] or best["H"]
    if not by_id:
        return lines
    missing = next((number for number in range(len(by_id)) if number not in by_id), None)
    if missing is not None:
        raise UserError(f"{path} is fairseq-generate output without sentence {missing}. Is a shard missing?")
    return [by_id[number] for number in range(len(by_id))]


def words_in_another_form(outputs: list[str], references: list[str]) -> int:
    """Words of the output that match their reference only once accents are composed."""

    def shared(output: str, reference: str) -> int:
        return len(set(output.split()) & set(reference.split()))

    count = 0
    for output, reference in zip(outputs, references, strict=True):
        lines = composed(output), composed(reference)
        if lines != (output, reference):
            count += shared(*lines) - shared(output, reference)
    return max(count, 0)


def require_same_length(files: list[tuple[Path, list[str]]]) -> None:
    """Blank lines after the end of the shortest file are a habit of editors, and are removed."""
    shortest = min(len(lines) for _, lines in files)
    if all(is_blank(line) for _, lines in files for line in lines[shortest:]):
        for _, lines in files:
            del lines[shortest:]
    first, expected = files[0]
    for path, lines in files[1:]:
        if len(lines) != len(expected):
            raise UserError(
                f"{path} has {len(lines):,} sentences but {first} has {len(expected):,}."
                + carriage_return_hint(path)
                + carriage_return_hint(first)
            )
