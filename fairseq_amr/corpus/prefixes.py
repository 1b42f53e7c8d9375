"""The files that a corpus prefix names."""

from dataclasses import dataclass
from pathlib import Path

from fairseq_amr.errors import UserError
from fairseq_amr.graphs.records import GraphFile
from fairseq_amr.text.lines import find_file, require_file


@dataclass(frozen=True)
class Split:
    name: str
    prefix: str

    def text(self, language: str) -> Path:
        return require_file(Path(f"{self.prefix}.{language}"))

    def files(self, source: str, target: str) -> list[Path]:
        """Every file that the prefix can stand for."""
        endings = [source, target, "amr", f"{source}.conllu", f"{target}.conllu"]
        return [found for ending in endings if (found := find_file(Path(f"{self.prefix}.{ending}")))]

    def graph_path(self, graph_format: str, language: str) -> Path:
        return Path(f"{self.prefix}.amr" if graph_format == "amr" else f"{self.prefix}.{language}.conllu")

    def graphs(self, graph_format: str, language: str) -> GraphFile:
        other = "conllu" if graph_format == "amr" else "amr"
        advice = "Graphs sit beside their text; `fairseq-amr parse` makes them."
        if found := find_file(self.graph_path(other, language)):
            advice = f"For {found}, pass --graph-format {other}."
        return GraphFile.open(require_file(self.graph_path(graph_format, language), advice), graph_format)


def named_splits(train: str | None, valid: str | None, test: str | None) -> list[Split]:
    """Named as fairseq-preprocess names them: `valid`, `valid1` and so on for prefixes joined by commas."""
    splits = [Split("train", train)] if train else []
    for kind, prefixes in (("valid", valid), ("test", test)):
        for number, prefix in enumerate(prefixes.split(",") if prefixes else []):
            splits.append(Split(f"{kind}{number or ''}", prefix))
    if not splits:
        raise UserError("Name at least one of --trainpref, --validpref and --testpref.")
    return splits
