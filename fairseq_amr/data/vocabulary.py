"""How a graph becomes a row of integers.

A row is `nodes, edges, (parent, child)..., label...`, and a label is its pieces followed by `END`.
Pieces index the source dictionary and, after its last entry, the graph dictionary.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from itertools import chain, groupby
from pathlib import Path

from fairseq_amr.errors import UserError
from fairseq_amr.graphs.levi import SENSE_TAG, LeviGraph, is_literal, is_role, label_text
from fairseq_amr.text.lines import composed, read_lines
from fairseq_amr.text.subwords import Subwords

SPECIAL_SYMBOLS = ["<s>", "<pad>", "</s>", "<unk>"]
END = SPECIAL_SYMBOLS.index("</s>")
UNKNOWN = SPECIAL_SYMBOLS.index("<unk>")

# No label is empty, so this one cannot come from a file.
PLACEHOLDER = ""
PLACEHOLDER_GRAPH = LeviGraph([PLACEHOLDER], [])

_INNER_HYPHEN = re.compile(r"(?<=[^\W\d])[-_](?=[^\W\d])")
_MAX_LABEL_CHARACTERS = 1000


def read_dictionary(path: Path) -> list[str]:
    """The symbols of a fairseq dictionary, in index order."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Run fairseq-preprocess first, with the same --destdir.")
    entries = (line.rstrip().removesuffix(" #fairseq:overwrite") for line in read_lines(path))
    return SPECIAL_SYMBOLS + [entry.rsplit(" ", 1)[0] for entry in entries]


def write_dictionary(path: Path, symbols: Sequence[str]) -> None:
    entries = "".join(f"{symbol} 1\n" for symbol in symbols if symbol not in SPECIAL_SYMBOLS)
    path.write_text(entries, encoding="utf-8", newline="\n")


class SymbolIndex(dict[str, int]):
    """Symbols to their numbers. Text that spells a special symbol is unknown, like any other stranger."""

    def __init__(self, symbols: list[str]) -> None:
        super().__init__((symbol, number) for number, symbol in enumerate(symbols) if number >= len(SPECIAL_SYMBOLS))

    def __missing__(self, symbol: str) -> int:
        return UNKNOWN


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def graph_row(graph: LeviGraph, encode_label: Callable[[str], Iterable[int]]) -> list[int]:
    labels = chain.from_iterable(map(encode_label, graph.labels))
    return [len(graph.labels), len(graph.edges), *chain.from_iterable(graph.edges), *labels]


def placeholder_row(source_symbols: int) -> list[int]:
    return graph_row(PLACEHOLDER_GRAPH, lambda _: (source_symbols, END))


def split_label(label: str, subwords: Subwords | None) -> list[str]:
    if label == PLACEHOLDER or is_role(label):
        return [label]
    text, sense = label_text(label)[:_MAX_LABEL_CHARACTERS], []
    if subwords is None:
        return text.split() or [label]
    if not is_literal(label):
        if found := SENSE_TAG.fullmatch(text):
            text, sense = found[1], [found[2]]
        text = _INNER_HYPHEN.sub(" ", text)
    return subwords.split(" ".join(text.split())) + sense or [label]


@dataclass(frozen=True)
class GraphVocabulary:
    source_symbols: list[str]
    symbols: list[str]
    graph_format: str
    subwords: Subwords | None
    composes: bool = False

    @classmethod
    def learn(
        cls,
        labels: Iterable[str],
        source_symbols: list[str],
        graph_format: str,
        subwords: Subwords | None,
        composes: bool = False,
    ) -> GraphVocabulary:
        labels = map(composed, labels) if composes else labels
        pieces = {piece for label in labels for piece in split_label(label, subwords)}
        missing = pieces - {PLACEHOLDER, *source_symbols[len(SPECIAL_SYMBOLS) :]}
        return cls(source_symbols, [PLACEHOLDER, *sorted(missing)], graph_format, subwords, composes)

    @cached_property
    def _index(self) -> SymbolIndex:
        return SymbolIndex(self.source_symbols + self.symbols)

    @cached_property
    def fingerprint(self) -> str:
        splitter = self.subwords and [self.subwords.separator, hashlib.sha256(self.subwords.model).hexdigest()]
        return fingerprint([self.symbols, self.graph_format, splitter])

    def __len__(self) -> int:
        return len(self.source_symbols) + len(self.symbols)

    def index(self, symbol: str) -> int:
        return self._index[symbol]

    def encode_label(self, label: str) -> list[int]:
        label = composed(label) if self.composes else label
        return [*map(self.index, split_label(label, self.subwords)), END]

    def encode(self, graph: LeviGraph | None) -> list[int]:
        return graph_row(graph or PLACEHOLDER_GRAPH, self._encode_common_label)

    @cached_property
    def _encode_common_label(self) -> Callable[[str], list[int]]:
        return lru_cache(maxsize=2**16)(self.encode_label)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def decode(self, row: list[int]) -> LeviGraph:
        """For people to read: quotes and hyphens do not come back."""
        symbols, labels_start = self.source_symbols + self.symbols, 2 + 2 * row[1]
        join = self.subwords.join if self.subwords else " ".join
        runs = groupby(row[labels_start:], key=END.__eq__)
        labels = [join([symbols[piece] for piece in run]) for is_end, run in runs if not is_end]
        return LeviGraph(labels, list(zip(row[2:labels_start:2], row[3:labels_start:2], strict=True)))
