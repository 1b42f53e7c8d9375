"""Reads and checks the files of every split, and parses those that have no graphs yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_amr.corpus.graph_alignment import AlignedGraphs, AlignOptions, align_graphs
from fairseq_amr.corpus.parsing import Shard, parse_file
from fairseq_amr.corpus.prefixes import Split
from fairseq_amr.corpus.split_writer import Corpus
from fairseq_amr.corpus.text_alignment import check_blank_lines, check_in_step
from fairseq_amr.corpus.text_scan import Tokenized, count_pairs, tokenize_corpus
from fairseq_amr.data.manifest import Manifest
from fairseq_amr.graphs.records import GraphFile
from fairseq_amr.parsers import load_parser
from fairseq_amr.text.codec import Codec
from fairseq_amr.text.lines import find_file, require_file


@dataclass(frozen=True)
class Reading:
    """`with_keys` also hashes each sentence, for holding some out."""

    options: AlignOptions
    columns: Sequence[str] = ()
    allows_shifts: bool = False
    with_keys: bool = False

    def read(self, splits: list[Split], source: str, target: str, manifest: Manifest, scratch: Path) -> list[Corpus]:
        """Each kind of check runs on every split before slower work starts on any."""
        assert manifest.text
        text, graph_format = manifest.text, manifest.graph_format
        paths = [split.texts(source, target, self.columns, scratch) for split in splits]
        for split in splits if graph_format != "none" and not manifest.parser else ():
            split.graphs(graph_format, source)
        counts = list(map(count_pairs, paths))
        codecs = [
            Codec(source, target, text.moses, text.escapes, composes=text.composes),
            Codec(target, source, text.moses and not text.target_tree, text.escapes),
        ]
        scanned = [
            self._scan(own, codecs, count, scratch / split.name, is_table=bool(split.table(source)))
            for split, own, count in zip(splits, paths, counts, strict=True)
        ]
        corpora = []
        for split, own, lines in zip(splits, paths, scanned, strict=True):
            graphs = self._graphs(split, own[0], source, manifest, scratch) if graph_format != "none" else None
            trees = self._trees(split, own[1], target, scratch) if text.target_tree and own[1:] else None
            corpora.append(Corpus(split.prefix, own, lines, graphs, trees))
        return corpora

    def _scan(self, paths: list[Path], codecs: list[Codec], count: int, store: Path, is_table: bool) -> Tokenized:
        scanned = tokenize_corpus(paths, codecs[: len(paths)], count, store, self.with_keys, self.options.workers)
        if len(paths) > 1 and not self.allows_shifts:
            if not is_table:
                check_blank_lines(paths, scanned.lengths)
            check_in_step(paths, scanned.traces)
        return scanned

    def _graphs(self, split: Split, text: Path, language: str, manifest: Manifest, scratch: Path) -> AlignedGraphs:
        path = split.graph_path(manifest.graph_format, language)
        if manifest.parser and not find_file(path):
            parse_file(load_parser(manifest.parser), manifest.parser, text, path, Shard(), restart=False)
        file = split.graphs(manifest.graph_format, language)
        return align_graphs(text, file, scratch / f"{split.name}.graphs", self.options)

    def _trees(self, split: Split, text: Path, language: str, scratch: Path) -> AlignedGraphs | None:
        """A test set is scored on its sentences, so it may come without trees."""
        path = split.graph_path("conllu", language)
        if split.name.startswith("test") and not find_file(path):
            return None
        file = GraphFile.open(require_file(path, "--target-tree reads it; `fairseq-amr parse` makes it."), "conllu")
        return align_graphs(text, file, scratch / f"{split.name}.trees", self.options)
