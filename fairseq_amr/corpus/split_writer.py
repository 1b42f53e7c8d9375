"""One split of a prepared folder: which lines of which corpus it holds, and its files."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_amr.corpus.graph_alignment import AlignedGraphs, AlignOptions
from fairseq_amr.corpus.sidecar_writer import write_sidecar
from fairseq_amr.corpus.target_trees import TreeEncoder
from fairseq_amr.corpus.text_scan import Tokenized
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import Integers, Rows, RowWriter, smallest_dtype
from fairseq_amr.data.manifest import Manifest
from fairseq_amr.data.vocabulary import END, SPECIAL_SYMBOLS, UNKNOWN
from fairseq_amr.graphs.pairing import pick
from fairseq_amr.parallel import chunked
from fairseq_amr.progress import counted
from fairseq_amr.text.lines import read_lines


@dataclass(frozen=True)
class Corpus:
    """The files of one prefix, read once."""

    prefix: str
    paths: list[Path]
    text: Tokenized
    graphs: AlignedGraphs | None
    trees: AlignedGraphs | None


@dataclass(frozen=True)
class Part:
    """The lines of a corpus that make one split."""

    name: str
    corpus: Corpus
    lines: Integers
    dropped: dict[str, Integers] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def is_training(self) -> bool:
        return self.name.startswith("train")

    def summary(self) -> str:
        report = [f"{self.name}: {len(self.lines):,} sentences from {self.corpus.prefix}"]
        for reason, lines in self.dropped.items():
            if len(lines):
                report.append(f"  dropped {len(lines):,} with {reason} (line {_first_of(lines)})")
        if len(altered := self.lines[self.corpus.text.altered[self.lines]]):
            report.append(
                f"  Moses cannot restore {len(altered):,} targets (line {_first_of(altered)}), "
                "so a model would learn to space them wrongly. Without --moses, all text comes back exactly."
            )
        return "\n".join(report + self.notes)


def _first_of(lines: Integers) -> str:
    return ", ".join(map(str, lines[:5] + 1)) + (", ..." if len(lines) > 5 else "")


def write_part(
    part: Part, stored: DataFolder, output: DataFolder, manifest: Manifest, options: AlignOptions, command: str
) -> None:
    """Encodes with the dictionaries in `stored`, writes to `output`, and records the split in `manifest`."""
    corpus = part.corpus
    for side, (path, language) in enumerate(zip(corpus.paths, (output.source, output.target), strict=False)):
        chunks = chunked(corpus.text.lines(side, part.lines), 10_000)
        chunks = counted(chunks, f"encoding {part.name}.{language}", "lines", len(part.lines))
        trees = TreeEncoder(stored, corpus.trees, options) if side and stored.has_tree_targets else None
        encoded = (
            trees.encode(part.lines, itertools.chain.from_iterable(chunks))
            if trees
            else _encode(chunks, stored, bool(side), options)
        )
        symbols, unknown = len(SPECIAL_SYMBOLS) + len(stored.target_index if side else stored.symbol_index), 0
        with RowWriter(output.text(part.name, language), smallest_dtype(symbols)) as writer:
            for rows in encoded:
                writer.append(rows)
                unknown += int((rows.values == UNKNOWN).sum())
        part.notes.extend(
            [f"  {unknown:,} pieces of {language} are not in the dictionary, and are <unk>"] * bool(unknown)
        )
        part.notes.extend(trees.summary() if trees and corpus.trees else [])
        if not part.is_training:
            _write_lines(output.raw(part.name, language), pick(read_lines(path), part.lines))
    _write_lines(output.line_numbers(part.name), (str(line + 1) for line in part.lines))
    if corpus.graphs:
        source = output.text(part.name, output.source)
        manifest.sidecars[part.name] = write_sidecar(
            output, part.name, corpus.graphs, part.lines, stored.vocabulary, source, command, options.workers
        )
    manifest.provenance[part.name] = {
        "prefix": corpus.prefix,
        "whole": len(part.lines) == len(corpus.text.lengths),
        "command": command,
        "sentences": len(part.lines),
        "dropped": {reason: len(lines) for reason, lines in part.dropped.items()},
    }


def _encode(chunks: Iterable[list[str]], folder: DataFolder, is_target: bool, options: AlignOptions) -> Iterator[Rows]:
    index, subwords = folder.target_index if is_target else folder.symbol_index, folder.subwords
    for lines in chunks:
        pieces = subwords.split_all(lines, options.workers, is_target) if subwords else map(str.split, lines)
        yield Rows.of([[*map(index.__getitem__, line), END] for line in pieces])


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)
