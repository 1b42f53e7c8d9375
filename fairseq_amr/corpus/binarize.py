"""Adds graph sidecars to a folder that fairseq-preprocess made."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_amr.corpus.graph_alignment import AlignedGraphs, AlignOptions, align_graphs
from fairseq_amr.corpus.prefixes import Split
from fairseq_amr.corpus.sidecar_writer import write_sidecar
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import Integers, RowReader, Rows, dataset_files
from fairseq_amr.data.staging import staged
from fairseq_amr.data.vocabulary import END, UNKNOWN, GraphVocabulary
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.clues import loose_text
from fairseq_amr.parallel import chunked
from fairseq_amr.text.lines import carriage_return_hint, read_lines
from fairseq_amr.text.subwords import Subwords


@dataclass(frozen=True)
class Binarization:
    """`command` repeats this run, but for --destdir. `graph_dict` is a folder whose graph dictionary to use."""

    folder: DataFolder
    splits: list[Split]
    graph_format: str | None
    subwords: Subwords | None
    graph_dict: Path | None
    options: AlignOptions
    overwrite: bool
    command: str

    def run(self) -> list[AlignedGraphs]:
        folder = self.folder
        vocabulary = self._given_vocabulary()
        graph_format = vocabulary.graph_format if vocabulary else self.graph_format or "amr"
        files = [(split.text(folder.source), split.graphs(graph_format, folder.source)) for split in self.splits]
        for split, (source, _) in zip(self.splits, files, strict=True):
            if not self.overwrite and folder.has_sound_sidecar(split.name):
                raise UserError(f"{folder.sidecar(split.name)}.* exists. Pass --overwrite to replace it.")
            _check_binarized_from(source, folder, split.name)
        # Also where the manifest is lost: nothing else writes files of these names.
        stems = [stem(split.name) for split in self.splits for stem in (folder.sidecar, folder.anchors)]
        ours = [path.name for stem in stems for path in dataset_files(stem)]
        ours += [folder.symbols_path.name, folder.subwords_path.name, folder.manifest_path.name]
        with staged(folder.root, ours) as stage:
            aligned = [
                align_graphs(source, graphs, stage.scratch / split.name, self.options)
                for split, (source, graphs) in zip(self.splits, files, strict=True)
            ]
            if vocabulary is None:
                labels = aligned[0].scanned.labels_of(aligned[0].graph_of_line)
                splitting = self._subwords(), folder.codec.composes if folder.manifest.text else False
                vocabulary = GraphVocabulary.learn(labels, folder.source_symbols, graph_format, *splitting)
            output, manifest = folder.at(stage.files), folder.at(folder.root).manifest
            output.write_vocabulary(vocabulary, manifest)
            for split, graphs in zip(self.splits, aligned, strict=True):
                lines, source = np.arange(len(graphs.graph_of_line)), folder.text(split.name, folder.source)
                manifest.sidecars[split.name] = write_sidecar(
                    output, split.name, graphs, lines, vocabulary, source, self.command, self.options.workers
                )
            manifest.write(output.manifest_path)
        return aligned

    def _subwords(self) -> Subwords | None:
        return self.folder.subwords if self.folder.manifest.text else self.subwords

    def _given_vocabulary(self) -> GraphVocabulary | None:
        """Training graphs make a new graph dictionary. Other splits use the one that is there."""
        folder = self.folder
        if self.graph_dict:
            lender = DataFolder.open(self.graph_dict, folder.source, folder.target)
        elif self.splits[0].name != "train" and folder.manifest.sidecars:
            lender = folder
        else:
            return None
        vocabulary = lender.vocabulary
        wanted = dataclasses.replace(
            vocabulary,
            source_symbols=folder.source_symbols,
            graph_format=self.graph_format or vocabulary.graph_format,
            subwords=self.subwords or vocabulary.subwords,
        )
        if wanted != vocabulary:
            raise UserError(
                f"The graph dictionary in {lender.root} was made with another source dictionary, "
                "--graph-format or --bpe. Use the same, or make a new one by giving --trainpref."
            )
        return vocabulary


def _check_binarized_from(text: Path, folder: DataFolder, split: str) -> None:
    """Graphs are checked against `text`, so that must be what fairseq-preprocess read, line for line."""
    prefix, symbols = folder.text(split, folder.source), folder.source_symbols
    if not folder.has_text(split, folder.source):
        raise UserError(
            f"{prefix}.bin does not exist. Run fairseq-preprocess on this split first, with the same -s, -t "
            "and --destdir and the default --dataset-impl."
        )
    binarized = RowReader(prefix)
    count = sum(1 for _ in read_lines(text))
    if count != len(binarized):
        raise UserError(
            f"{text} has {count:,} lines but {prefix}.bin has {len(binarized):,} sentences. "
            f"Run fairseq-preprocess on this file again.{carriage_return_hint(text)}"
        )
    index = {symbol: number for number, symbol in enumerate(symbols)}
    start = 0
    for lines in chunked(read_lines(text)):
        stored = binarized.take(np.arange(start, start + len(lines)))
        expected = Rows.of([[*(index.get(word, UNKNOWN) for word in line.split()), END] for line in lines])
        if not np.array_equal(stored.values, expected.values):
            for number, (line, row) in enumerate(zip(lines, stored.split(), strict=True), start + 1):
                if not _spells(row, line, symbols):
                    raise UserError(
                        f"Line {number} of {text} is not sentence {number} of {prefix}.bin. "
                        "Give the prefix that fairseq-preprocess was given, or run it again on this file."
                    )
        start += len(lines)


def _spells(row: Integers, line: str, symbols: list[str]) -> bool:
    """Whether the row is this line in another tokenization. An unknown word stands for any text."""
    written = " ".join("\0" if token == UNKNOWN else symbols[token] for token in row[:-1].tolist()) + " "
    parts, rest = [loose_text(part) for part in written.split("\0")], loose_text(line)
    if len(parts) == 1:
        return parts[0] == rest
    for part in parts:
        if part not in rest:
            return False
        rest = rest[rest.index(part) + len(part) :]
    return True
