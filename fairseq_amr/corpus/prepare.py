"""Raw parallel text and graphs to a data folder."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_amr.corpus.cleaning import Cleaning, hold_out
from fairseq_amr.corpus.dictionaries import Dictionaries
from fairseq_amr.corpus.graph_alignment import AlignedGraphs, AlignOptions, align_graphs
from fairseq_amr.corpus.prefixes import Split
from fairseq_amr.corpus.split_writer import Corpus, Part, write_part
from fairseq_amr.corpus.text_alignment import check_blank_lines
from fairseq_amr.corpus.text_scan import count_pairs, tokenize_corpus
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.manifest import Manifest, TextSettings
from fairseq_amr.data.staging import staged
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.records import GraphFile
from fairseq_amr.text.codec import Codec
from fairseq_amr.text.lines import find_file, require_file
from fairseq_amr.text.subwords import Subwords


@dataclass(frozen=True)
class Preparation:
    """Settings left as None take their default in a new folder, and the folder's own in an existing one."""

    folder: DataFolder
    splits: list[Split]
    graph_format: str | None
    moses: bool | None
    target_tree: bool | None
    vocab_size: int | None
    subwords: Subwords | None
    cleaning: Cleaning
    holdout: int | None
    options: AlignOptions
    overwrite: bool
    command: str
    model: DataFolder | None = None  # a model folder, whose tokenization and dictionaries to take

    def run(self) -> list[str]:
        """The summary."""
        is_new = self.splits[0].name == "train"
        manifest, splits = self._new_manifest() if is_new else self._extended_manifest()
        ours = self.folder.listed_files()
        with staged(self.folder.root, ours, self._inputs(splits)) as stage:
            corpora = self._read(splits, manifest, stage.scratch)
            parts = [part for split, corpus in zip(splits, corpora, strict=True) for part in self._parts(split, corpus)]
            output = self.folder.at(stage.files)
            if is_new:
                self._write_dictionaries(parts[0], corpora, manifest, output)
            stage.obsolete = [name for name in ours if is_new or _is_of(name, parts)]
            # Dictionaries and the subword model are read back, so the splits use exactly what is stored.
            stored = self.folder.at(stage.files if is_new else self.folder.root)
            for part in parts:
                write_part(part, stored, output, manifest, self.options, self.command)
            manifest.write(output.manifest_path)
            size = len(stored.source_symbols)
        graphs = [corpus.graphs.summary() for corpus in corpora if corpus.graphs] or [self._text_only_note()]
        graphs += [corpus.trees.summary() for corpus in corpora if corpus.trees]
        return [*graphs, *(part.summary() for part in parts), f"Wrote {self.folder.root}: {size:,} symbols."]

    def _inputs(self, splits: list[Split]) -> list[Path]:
        files = [path for split in splits for path in split.files(self.folder.source, self.folder.target)]
        return files + (self.model.definition_files() if self.model else [])

    def _new_manifest(self) -> tuple[Manifest, list[Split]]:
        self.folder.check_room()
        if self.folder.listed_files() and not self.overwrite:
            raise UserError(
                f"{self.folder.root} already holds data. Pass --overwrite to replace it, "
                "or leave out --trainpref to add test sets to it."
            )
        if self.target_tree and self.subwords:
            raise UserError("--target-tree learns its own subword model. Leave out --bpe.")
        has_amr = any(find_file(split.graph_path("amr", self.folder.source)) for split in self.splits)
        graph_format = self.graph_format or ("amr" if has_amr else "none")
        if self.model:
            if self.moses is not None or self.target_tree or self.subwords:
                raise UserError("--model brings its own tokenization. Leave out --moses, --target-tree and --bpe.")
            own = self.model.manifest
            graph_format = self.graph_format or (graph_format if own.graph_format == "none" else own.graph_format)
            base = str(self.model.root.resolve())
            return Manifest(graph_format, text=own.text or TextSettings(False), base_model=base), self.splits
        text = TextSettings(bool(self.moses), target_tree=bool(self.target_tree), composes=True)
        return Manifest(graph_format, text=text), self.splits

    def _extended_manifest(self) -> tuple[Manifest, list[Split]]:
        manifest = self.folder.at(self.folder.root).manifest
        if manifest.text is None:
            raise UserError(f"{self.folder.root} was not made by `prepare`. A new folder needs --trainpref.")
        agrees = self.graph_format in (None, manifest.graph_format) and self.moses in (None, manifest.text.moses)
        agrees &= self.target_tree in (None, manifest.text.target_tree)
        if not agrees or self.subwords not in (None, self.folder.subwords) or self.holdout or self.model:
            raise UserError(f"Sets added to {self.folder.root} are prepared as it was. Give only their prefixes.")
        known = {made["prefix"]: name for name, made in manifest.provenance.items() if made["whole"]}
        taken, splits = set(manifest.provenance), []
        for split in self.splits:
            kind, name = split.name.rstrip("0123456789"), known.get(split.prefix, "")
            if not name.startswith(kind):
                name = next(free for n in itertools.count() if (free := f"{kind}{n or ''}") not in taken)
            elif not self.overwrite:
                raise UserError(f"{split.prefix} is already the split '{name}'. Pass --overwrite to replace it.")
            taken.add(name)
            splits.append(Split(name, split.prefix))
        return manifest, splits

    def _read(self, splits: list[Split], manifest: Manifest, scratch: Path) -> list[Corpus]:
        """The quick checks run on every split before the slow work starts on any."""
        assert manifest.text
        source, target = self.folder.source, self.folder.target
        paths = []
        for split in splits:
            has_target = not split.name.startswith("test") or find_file(Path(f"{split.prefix}.{target}"))
            paths.append([split.text(source), split.text(target)] if has_target else [split.text(source)])
        files = [
            None if manifest.graph_format == "none" else split.graphs(manifest.graph_format, source) for split in splits
        ]
        counts = list(map(count_pairs, paths))
        graphs = [
            align_graphs(texts[0], file, scratch / f"{split.name}.graphs", self.options) if file else None
            for split, texts, file in zip(splits, paths, files, strict=True)
        ]
        trees = [
            self._trees(split, texts[1], scratch) if manifest.text.target_tree and len(texts) > 1 else None
            for split, texts in zip(splits, paths, strict=True)
        ]
        corpora, text = [], manifest.text
        codecs = [
            Codec(source, target, text.moses, text.escapes, composes=text.composes),
            Codec(target, source, text.moses and not text.target_tree, text.escapes),
        ]
        for split, texts, count, *aligned in zip(splits, paths, counts, graphs, trees, strict=True):
            store, workers = scratch / split.name, self.options.workers
            scanned = tokenize_corpus(texts, codecs[: len(texts)], count, store, bool(self.holdout), workers)
            if len(texts) > 1:
                check_blank_lines(texts, scanned.lengths)
            corpora.append(Corpus(split.prefix, texts, scanned, *aligned))
        return corpora

    def _trees(self, split: Split, text: Path, scratch: Path) -> AlignedGraphs | None:
        """A test set is scored on its sentences, so it may come without trees."""
        path = split.graph_path("conllu", self.folder.target)
        if split.name.startswith("test") and not find_file(path):
            return None
        file = GraphFile.open(require_file(path, "--target-tree reads it; `fairseq-amr parse` makes it."), "conllu")
        return align_graphs(text, file, scratch / f"{split.name}.trees", self.options)

    def _parts(self, split: Split, corpus: Corpus) -> list[Part]:
        lines = np.arange(len(corpus.text.lengths))
        if split.name != "train":
            return [Part(split.name, corpus, lines)]
        dropped = self.cleaning.rejects(corpus.text.lengths)
        lines = np.delete(lines, np.concatenate(list(dropped.values())))
        if not len(lines):
            raise UserError(f"Cleaning leaves nothing to train on.\n{Part('train', corpus, lines, dropped).summary()}")
        held: list[Part] = []
        if self.holdout:
            names = [name for name in ("valid", "test") if all(name != given.name for given in self.splits)]
            if not names:
                raise UserError("--holdout has nothing to make: --validpref and --testpref are both given.")
            sets, shared = hold_out(lines, corpus.text.keys, self.holdout, len(names))
            held = [Part(name, corpus, chosen) for name, chosen in zip(names, sets, strict=True)]
            dropped["a sentence that is held out"] = shared
            lines = np.setdiff1d(lines, np.concatenate([shared, *sets]), assume_unique=True)
        return [Part("train", corpus, lines, dropped), *held]

    def _write_dictionaries(self, train: Part, corpora: list[Corpus], manifest: Manifest, output: DataFolder) -> None:
        if self.model:
            dictionaries = Dictionaries.extend(train, self.model, self.vocab_size)
            added = len(dictionaries.target) - len(self.model.target_index)
            train.notes.extend(
                [f"  added {added:,} pieces to the model's, for text that it cannot spell"] * bool(added)
            )
        else:
            dictionaries = Dictionaries.learn(train, corpora, self.subwords, self.vocab_size)
        dictionaries.write(output, manifest, train, self.model)

    def _text_only_note(self) -> str:
        trees = find_file(self.splits[0].graph_path("conllu", self.folder.source))
        return "Text only: no graphs were read." + (f" To use {trees}, pass --graph-format conllu." if trees else "")


def _is_of(file_name: str, parts: list[Part]) -> bool:
    return any(file_name.startswith(f"{part.name}.") for part in parts)
