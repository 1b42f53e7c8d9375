"""Cuts a graph file into records, one for each sentence, so that a broken one cannot move the others."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fairseq_amr.errors import UserError
from fairseq_amr.graphs.amr import VARIABLE, parse_linearized, parse_penman
from fairseq_amr.graphs.dependencies import parse_conllu
from fairseq_amr.graphs.levi import GraphError, LeviGraph
from fairseq_amr.text.lines import is_utf8, read_undecoded

MAX_RECORD_CHARACTERS = 1_000_000

PARSERS: dict[str, Callable[[str], LeviGraph]] = {
    "amr": parse_penman,
    "linearized": parse_linearized,
    "conllu": parse_conllu,
}

_SAMPLED_LINES = 5000
_IDENTIFYING_KEY = re.compile(r"#+\s*(?:::(snt|tok|id)(?:\s|$)|(text|sent_id)\s*=)")
_SENTENCE_KEYS = [
    re.compile(r"^#(?:.*?[\s#])??::snt(?:[ \t](.*))?$", re.MULTILINE),
    re.compile(r"^#(?:.*?[\s#])??::tok(?:[ \t](.*))?$", re.MULTILINE),
    re.compile(r"^#\s*text\s*=(.*)", re.MULTILINE),
]
# A sentence may hold '::' itself, so only keys that tools are known to write end it.
_NEXT_KEY = re.compile(r"\s::(?:id|tok|snt|date|annotator|preferred|alignments|save-date|file)(?:\s|$)")
_NAMES_A_SENTENCE = re.compile(r"::(?:snt|tok|id)(?:\s|$)|^#\s*(?:text|sent_id)\s*=", re.MULTILINE)
_STRING = re.compile(r'"[^"\n]*"')
_ROLE_OR_POINTER = re.compile(r" :[A-Za-z]|<pointer:\d")
_JSON = re.compile(r"""\s*(?:\{\s*(?:["']|$)|\[\s*(?:["'{\[]|$))""")
_BACKOFF = re.compile(r"::status\s+\S*BACKOFF")


class Record(NamedTuple):
    line: int
    comments: str
    body: str

    @property
    def sentence(self) -> str | None:
        """The sentence that the record says it stands for."""
        return self._comment(_SENTENCE_KEYS)

    def _comment(self, keys: list[re.Pattern[str]]) -> str | None:
        for key in keys if self.comments else ():
            if (found := key.search(self.comments)) and found[1] and found[1].strip():
                return _NEXT_KEY.split(found[1], maxsplit=1)[0].strip().removesuffix("<ROOT>").rstrip()  # IBM's mark
        return None

    @property
    def is_blank_line(self) -> bool:
        return not self.comments and not self.body

    def parse(self, notation: str) -> LeviGraph:
        if not self.body:
            raise GraphError("comments but no graph" if self.comments else "an empty line")
        if len(self.body) > MAX_RECORD_CHARACTERS:
            raise GraphError(f"more than {MAX_RECORD_CHARACTERS:,} characters")
        if not is_utf8(self.body) or "\0" in self.body:
            raise GraphError("not UTF-8")
        if "BACKOFF" in self.comments and _BACKOFF.search(self.comments):
            raise GraphError("the parser gave its BACKOFF graph")
        graph = PARSERS[notation](self.body)
        if graph.placing.token_of and not graph.placing.tokens:
            # Alignment marks count the tokens of ::tok, where there is one.
            tokens = (self._comment(_SENTENCE_KEYS[1::-1]) or "").split()
            return replace(graph, placing=graph.placing._replace(tokens=tokens))
        return graph

    def refuse_other_kind(self, notation: str, origin: object) -> None:
        """A good graph of the wrong kind is a mistake in the command, and not a failed parse."""
        wanted, other = ("conllu", "amr") if notation == "conllu" else ("amr", "conllu")
        with suppress(GraphError):
            self.parse(other)
            raise UserError(f"Expected {wanted} graphs, but found {other} graphs in {origin}.")


@dataclass(frozen=True)
class GraphFile:
    path: Path
    notation: str
    blank_separated: bool

    @classmethod
    def open(cls, path: Path, graph_format: str | None = None) -> GraphFile:
        """`graph_format` is `amr` or `conllu`. Its first lines show that too, and how an AMR file is laid out."""
        lines = list(islice(read_undecoded(path), _SAMPLED_LINES))
        if _JSON.match(next((line for line in lines if line.strip()), "")):
            raise UserError(f"{path} is JSON. Save the graphs alone, in PENMAN or CoNLL-U, one for each sentence.")
        if graph_format is None:
            rows = [line.count("\t") == 9 for line in lines if line.strip() and not line.startswith("#")]
            graph_format = "conllu" if 2 * sum(rows) > len(rows) else format_by_ending(path)
        return cls(path, "conllu", blank_separated=True) if graph_format == "conllu" else cls(path, *_amr_layout(lines))

    def records(self) -> Iterator[Record]:
        for record in _cut(read_undecoded(self.path), self.blank_separated):
            is_header = record.comments and not record.body and not _NAMES_A_SENTENCE.search(record.comments)
            if not is_header:
                yield record


def format_by_ending(path: Path) -> str:
    return "conllu" if {".conllu", ".conll"} & set(map(str.lower, path.suffixes)) else "amr"


def record_from_text(text: str) -> Record:
    """A single record, as a caller hands it over."""
    lines = [line.strip() for line in text.removeprefix("\ufeff").split("\n")]
    comments = [line for line in lines if line.startswith("#")]
    return Record(0, "\n".join(comments), "\n".join(line for line in lines if line and line[0] != "#"))


def is_linearized(line: str) -> bool:
    has_variables = " / " in _STRING.sub("", line) or VARIABLE.match(line)
    return bool(_ROLE_OR_POINTER.search(line)) and not has_variables and "\t" not in line and line[0] not in " :)"


def _amr_layout(lines: Iterable[str]) -> tuple[str, bool]:
    """The notation, and whether blank lines part the graphs. Majorities decide, since any record may be bad."""
    with_variables = without_variables = after_blank = after_graph = 0
    previous = ""
    for line in lines:
        line = line.rstrip()
        if line.startswith("#"):
            previous = "blank" if _IDENTIFYING_KEY.match(line) else previous
            continue
        linearized = is_linearized(line)
        with_variables += "/" in line and "(" in line and not linearized
        without_variables += linearized
        if linearized or line.lstrip().startswith("(") or line == "None":
            after_blank += previous == "blank"
            after_graph += previous == "graph"
        previous = "graph" if line else previous and "blank"
    return "linearized" if without_variables > with_variables else "amr", after_blank >= after_graph


def _cut(lines: Iterable[str], blank_separated: bool) -> Iterator[Record]:
    start = 0
    comments: list[str] = []
    body: list[str] = []
    keys: set[str] = set()
    blanks = 0
    for number, raw in enumerate(lines, 1):
        line = raw.strip()
        if line[:1] == "\ufeff":  # files joined with `cat` keep their byte-order marks
            raw = line = line[1:].strip()
        if not line:
            blanks += 1
            continue
        key = None
        if is_comment := line[0] == "#":
            found = _IDENTIFYING_KEY.match(line)
            key = found and (found[1] or found[2])
            ends_record = bool(blanks or (key and (body or key in keys)))
        elif blanks:
            ends_record = not (line[0] in ":)" and _is_unclosed(body))
        else:
            ends_record = not blank_separated and bool(body) and _starts_a_graph(raw, body)
        if ends_record or not start:
            if start:
                yield Record(start, "\n".join(comments), "\n".join(body))
            if not blank_separated and (body or not start):
                # With one graph a line, an empty line may be a graph's place. Pairing decides.
                yield from (Record(empty, "", "") for empty in range(number - blanks, number))
            start, comments, body, keys = number, [], [], set()
        blanks = 0
        if key:
            keys.add(key)
        (comments if is_comment else body).append(line)
    if start:
        yield Record(start, "\n".join(comments), "\n".join(body))


def _is_unclosed(body: list[str]) -> bool:
    # A long broken record is not counted again at each of its lines.
    if len(body) > 2000:
        return True
    text = _STRING.sub("", "\n".join(body))
    return text.count("(") > text.count(")")


def _starts_a_graph(raw: str, body: list[str]) -> bool:
    return raw[0] not in " \t:)" or not _is_unclosed(body)
