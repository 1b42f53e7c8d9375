"""The files that a corpus prefix names."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_amr.corpus.tables import ENDINGS, Table, ending_of, find_table
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.records import GraphFile
from fairseq_amr.text.lines import find_file, require_file

_ConcretePath: Any = type(Path())


class _Column(_ConcretePath):
    """A scratch file that messages call by the table that it came from."""

    def __format__(self, _: str) -> str:
        return vars(self).get("shown", str(self))


def write_columns(table: Table, stem: Path) -> list[Path]:
    """Each language as a file of lines."""
    paths = [_Column(f"{stem}.column{number}") for number in range(len(table.languages))]
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("w", encoding="utf-8", newline="\n")) for path in paths]
        for row in table.rows():
            for file, cell in zip(files, row, strict=True):
                file.write(cell.replace("\r\n", " ").replace("\n", " ").replace("\r", " ") + "\n")
    for path, language in zip(paths, table.languages, strict=True):
        path.shown = f"{table.path} ({language})"
    return list(paths)


@dataclass(frozen=True)
class Split:
    name: str
    prefix: str

    @property
    def is_training(self) -> bool:
        return self.name.startswith("train")

    def table(self, source: str) -> Path | None:
        return None if find_file(Path(f"{self.prefix}.{source}")) else find_table(self.prefix)

    def text(self, language: str) -> Path:
        return require_file(Path(f"{self.prefix}.{language}"))

    def texts(self, source: str, target: str, columns: Sequence[str], scratch: Path) -> list[Path]:
        """A test set in files of its own may lack its target."""
        if table := self.table(source):
            return write_columns(Table(table, (source, target), columns), scratch / self.name)
        has_target = not self.name.startswith("test") or find_file(Path(f"{self.prefix}.{target}"))
        return [self.text(source), self.text(target)] if has_target else [self.text(source)]

    def files(self, source: str, target: str) -> list[Path]:
        """Every file that the prefix can stand for."""
        endings = [source, target, "amr", f"{source}.conllu", f"{target}.conllu"]
        found = [find_file(Path(f"{self._stem}.{ending}")) for ending in endings]
        return list(filter(None, [*found, self.table(source)]))

    @cached_property
    def _stem(self) -> str:
        path = Path(self.prefix)
        is_table = ending_of(path) in ENDINGS and find_file(path)
        return self.prefix.removesuffix(".gz").rpartition(".")[0] if is_table else self.prefix

    def graph_path(self, graph_format: str, language: str) -> Path:
        """A table's graphs may be named with or without the table's own ending."""
        ending = "amr" if graph_format == "amr" else f"{language}.conllu"
        whole = Path(f"{self.prefix}.{ending}")
        return whole if find_file(whole) else Path(f"{self._stem}.{ending}")

    def graphs(self, graph_format: str, language: str) -> GraphFile:
        other = "conllu" if graph_format == "amr" else "amr"
        advice = "Graphs sit beside their text; `fairseq-amr parse` or --parser makes them."
        if found := find_file(self.graph_path(other, language)):
            advice = f"For {found}, pass --graph-format {other}."
        return GraphFile.open(require_file(self.graph_path(graph_format, language), advice), graph_format)


def named_splits(train: str | None, valid: str | None, test: str | None) -> list[Split]:
    """Named as fairseq names them: `valid`, `valid1` and so on for prefixes joined by commas."""
    splits = []
    for kind, prefixes in (("train", train), ("valid", valid), ("test", test)):
        for number, prefix in enumerate(_parted(prefixes) if prefixes else []):
            splits.append(Split(f"{kind}{number or ''}", prefix))
    if not splits:
        raise UserError("Name at least one of --trainpref, --validpref and --testpref.")
    return splits


def _parted(prefixes: str) -> list[str]:
    whole = Path(prefixes)
    is_one_name = whole.parent.is_dir() and any(path.name.startswith(whole.name) for path in whole.parent.iterdir())
    return [prefixes] if "," not in prefixes or is_one_name else prefixes.split(",")
