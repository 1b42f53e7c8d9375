"""Corpora that are published as one file: TSV, CSV, JSON lines or TMX."""

import csv
import gzip
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

lazy from lxml import etree

from fairseq_amr.errors import UserError
from fairseq_amr.text.languages import best_match, names_language, short_code
from fairseq_amr.text.lines import find_file, read_lines

ENDINGS = (".tsv", ".csv", ".jsonl", ".tmx")

_SAMPLED_LINES = 5000
_ROWS_ABOVE_HEADINGS = 4
_ROLES = ({"source", "src", "input", "original", "text", "sentence"}, {"target", "tgt", "trg", "output", "translation"})
_XML_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
# What these hold in TMX is the original file's formatting.
_CODES = ("bpt", "ept", "ph", "it", "ut")


def ending_of(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).suffix.lower()


def find_table(prefix: str) -> Path | None:
    """Named with or without its ending."""
    if ending_of(Path(prefix)) in ENDINGS and (found := find_file(Path(prefix))):
        return found
    tables = [found for ending in ENDINGS if (found := find_file(Path(prefix + ending)))]
    if len(tables) > 1:
        raise UserError(f"{prefix} could be {' or '.join(map(str, tables))}. Give the whole name.")
    return tables[0] if tables else None


@dataclass(frozen=True)
class Table:
    """`languages` are those wanted. `columns` names theirs, or numbers them from 1, where no heading does."""

    path: Path
    languages: Sequence[str]
    columns: Sequence[str] = ()

    def rows(self) -> Iterator[Sequence[str]]:
        """One cell for each language. A cell may hold line ends."""
        ending = ending_of(self.path)
        return self._units() if ending == ".tmx" else self._objects() if ending == ".jsonl" else self._separated()

    def _separated(self) -> Iterator[Sequence[str]]:
        csv.field_size_limit(1 << 24)
        sample = [f"{line}\n" for line in islice(read_lines(self.path), _SAMPLED_LINES)]
        dialect = _tab_dialect(sample) if ending_of(self.path) == ".tsv" else _comma_dialect(sample)
        reader = csv.reader((line.replace("\r", " ") + "\n" for line in read_lines(self.path)), strict=True, **dialect)
        rows = ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
        try:
            # A title or a note may stand above the headings.
            opening = list(islice(rows, _ROWS_ABOVE_HEADINGS + 1))
            if not opening:
                return
            start = next((at for at, (_, row) in enumerate(opening) if self._headed(row)), 0)
            first = opening[start][1]
            places, is_header = self._places(first, may_be_data=True)
            for line, row in chain(opening[start + is_header :], rows):
                if len(row) != len(first) and (len(row) < len(first) or any(row[len(first) :])):
                    raise self._malformed(line, f"it has {len(row)} column(s) in place of {len(first)}")
                yield [row[place] for place in places]
        except csv.Error as error:
            raise self._malformed(reader.line_num, error) from None

    def _malformed(self, line: int, fault: object) -> UserError:
        return UserError(f"{self.path}, line {line}: {fault}. Check its separators and quotes.")

    def _objects(self) -> Iterator[Sequence[str]]:
        keys: list[str] = []
        for number, line in enumerate(read_lines(self.path), 1):
            if not line.strip():
                continue
            try:
                fields = dict(_leaves(json.loads(line), ""))
                keys = keys or [list(fields)[place] for place in self._places(list(fields), may_be_data=False)[0]]
                row = ["" if fields[key] is None else str(fields[key]) for key in keys]
                "".join(row).encode()  # JSON can spell half a character
            except (ValueError, KeyError, RecursionError) as error:
                fault = f"it lacks {error}" if isinstance(error, KeyError) else f"it is not valid JSON ({error})"
                raise UserError(f"{self.path}, line {number}: {fault}.") from None
            yield row

    def _units(self) -> Iterator[Sequence[str]]:
        wanted = self.columns or self.languages
        met: set[str] = set()
        chosen: dict[tuple[str, ...], list[str | None]] = {}
        closed = {"resolve_entities": False, "load_dtd": False, "no_network": True}
        with gzip.open(self.path) if self.path.suffix == ".gz" else self.path.open("rb") as file:
            try:
                for _, unit in etree.iterparse(file, tag="{*}tu", **closed):
                    variants = unit.iterchildren("{*}tuv")
                    texts = {each.get(_XML_LANGUAGE) or each.get("lang", ""): self._text(each) for each in variants}
                    if (tags := tuple(texts)) not in chosen:
                        met.update(tags)
                        chosen[tags] = [_tag_for(code, tags) for code in wanted[: len(self.languages)]]
                    yield [texts[tag] if tag else "" for tag in chosen[tags]]
                    unit.getparent().remove(unit)
            except (etree.XMLSyntaxError, EOFError) as error:
                raise UserError(f"{self.path} is not valid XML: {error}") from None
        if chosen and not any(all(tags) for tags in chosen.values()):
            raise self._no_columns(sorted(met))

    def _text(self, variant: Any) -> str:
        segment = variant.find("{*}seg")
        return "" if segment is None else "".join(self._parts(segment)) if len(segment) else segment.text or ""

    def _parts(self, element: Any) -> Iterator[str]:
        yield element.text or ""
        for child in element:
            if isinstance(child.tag, str) and child.tag.rpartition("}")[2] not in _CODES:
                yield from self._parts(child)
            elif hasattr(child, "name"):
                raise UserError(f"{self.path}, line {child.sourceline}: the entity {child.text} is never expanded.")
            yield child.tail or ""

    def _places(self, first: list[str], may_be_data: bool) -> tuple[list[int], bool]:
        """The wanted columns, and whether the first row is their headings."""
        names, count = (
            [cell.strip().rpartition(".")[2] if not may_be_data else cell.strip() for cell in first],
            len(self.languages),
        )
        headed = self._headed(names)
        if self.columns:
            asked = [_place(column, first, names) for column in self.columns[:count]]
            if len(asked) < count or None in asked:
                raise self._no_columns(first)
            return [place or 0 for place in asked], bool(headed) or not all(map(str.isdecimal, self.columns))
        if headed:
            return headed, True
        if len(first) != 2 or any(names_language(name, code) for name in names for code in self.languages):
            raise self._no_columns(first)
        return [0, 1][:count], False

    def _headed(self, names: list[str]) -> list[int] | None:
        """The wanted columns, if these names head them."""
        by_language = [[at for at, name in enumerate(names) if names_language(name, code)] for code in self.languages]
        by_role = [[at for at, name in enumerate(names) if name.strip().lower() in role] for role in _ROLES]
        for found in (by_language, by_role):
            if all(len(own) == 1 for own in found) and len({own[0] for own in found}) == len(found):
                return [own[0] for own in found[: len(self.languages)]]
        return None

    def _no_columns(self, found: Iterable[str]) -> UserError:
        listed = ", ".join(f"{number} {name[:30]!r}" for number, name in enumerate(found, 1))
        wanted = " and ".join(self.columns or self.languages)
        return UserError(f"{self.path} has no clear columns for {wanted}. It has: {listed}. Choose with --columns.")


def _place(column: str, *headings: list[str]) -> int | None:
    if column.isdecimal():
        return int(column) - 1 if 1 <= int(column) <= len(headings[0]) else None
    return next((names.index(column) for names in headings if column in names), None)


def _tag_for(code: str, tags: Sequence[str]) -> str | None:
    alike = [tag for tag in tags if short_code(tag) == (short_code(code) or "")]
    return best_match(code, tags) or (alike[0] if len(alike) == 1 else None)


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _leaves(inner, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def _is_regular(sample: list[str], **dialect: Any) -> bool:
    reader, widths = csv.reader(sample, strict=True, **dialect), set()
    try:
        for row in filter(None, reader):
            widths.add(len(row))
    except csv.Error:
        if reader.line_num < _SAMPLED_LINES:  # the sample may end inside a cell
            return False
    return len(widths) == 1 and widths != {1}


def _tab_dialect(sample: list[str]) -> dict[str, Any]:
    """Published TSV quotes nothing, and its quotation marks are text. Spreadsheets quote, and double those marks."""
    quoted, literal = {"delimiter": "\t"}, {"delimiter": "\t", "quoting": csv.QUOTE_NONE}
    written = [line for line in sample if line.strip()]
    looks_quoted = any('""' in line for line in written) or all(line[0] == '"' for line in written)
    return quoted if (looks_quoted or not _is_regular(sample, **literal)) and _is_regular(sample, **quoted) else literal


def _comma_dialect(sample: list[str]) -> dict[str, Any]:
    """Spreadsheets in much of Europe part cells with semicolons."""
    regular = [mark for mark in "\t;," if _is_regular(sample, delimiter=mark)]
    delimiter = regular[0] if regular else max(",;\t", key="".join(sample).count)
    return {"delimiter": delimiter, "skipinitialspace": True}
