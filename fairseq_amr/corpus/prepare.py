"""Raw parallel text and graphs to a data folder."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_amr.corpus.cleaning import Cleaning, hold_out, sharing
from fairseq_amr.corpus.dictionaries import Dictionaries
from fairseq_amr.corpus.prefixes import Split
from fairseq_amr.corpus.reading import Reading
from fairseq_amr.corpus.split_writer import Corpus, Part, write_part
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.manifest import Manifest, TextSettings
from fairseq_amr.data.overlap import pair_keys, training_keys
from fairseq_amr.data.staging import staged
from fairseq_amr.errors import UserError
from fairseq_amr.parsers import graph_format_of, recordable_name
from fairseq_amr.text.lines import find_file
from fairseq_amr.text.subwords import Subwords

_HELD_OUT = "a sentence that is held out"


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
    reading: Reading
    parser: str | None
    overwrite: bool
    command: str
    model: DataFolder | None = None  # a model folder, whose tokenization and dictionaries to take

    def run(self) -> list[str]:
        """The summary."""
        is_new = self.splits[0].name == "train"
        manifest, splits = self._new_manifest() if is_new else self._extended_manifest()
        if self.parser:
            if graph_format_of(self.parser) != manifest.graph_format:
                raise UserError(
                    f"{self.parser} gives {graph_format_of(self.parser)} graphs, not {manifest.graph_format}."
                )
            manifest.parser = recordable_name(self.parser)
        ours = self.folder.listed_files()
        with staged(self.folder.root, ours, self._inputs(splits)) as stage:
            corpora = self.reading.read(splits, self.folder.source, self.folder.target, manifest, stage.scratch)
            parts = self._parts(splits, corpora)
            output = self.folder.at(stage.files)
            if is_new:
                self._write_dictionaries([part for part in parts if part.is_training], corpora, manifest, output)
            stage.obsolete = [name for name in ours if is_new or _is_of(name, parts)]
            # Dictionaries and the subword model are read back, so the splits use exactly what is stored.
            stored = self.folder.at(stage.files if is_new else self.folder.root)
            for part in parts:
                write_part(part, stored, output, manifest, self.reading.options, self.command)
            _note_overlap(parts, stored, output)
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
        named = self.graph_format or (self.parser and graph_format_of(self.parser))
        graph_format = named or ("amr" if has_amr else "none")
        if self.model:
            if self.moses is not None or self.target_tree or self.subwords:
                raise UserError("--model brings its own tokenization. Leave out --moses, --target-tree and --bpe.")
            own = self.model.manifest
            graph_format = named or (graph_format if own.graph_format == "none" else own.graph_format)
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

    def _parts(self, splits: list[Split], corpora: list[Corpus]) -> list[Part]:
        pairs = list(zip(splits, corpora, strict=True))
        training = [self._cleaned(split, corpus) for split, corpus in pairs if split.is_training]
        others = [
            Part(split.name, corpus, np.arange(len(corpus.text.lengths))) for split, corpus in pairs[len(training) :]
        ]
        if not self.holdout:
            return training + others
        names = [name for name in ("valid", "test") if all(name != given.name for given in splits)]
        if not names:
            raise UserError("--holdout has nothing to make: --validpref and --testpref are both given.")
        first = training[0].corpus
        sets = hold_out(training[0].lines, first.text.keys, self.holdout, len(names))
        held = [Part(name, first, chosen) for name, chosen in zip(names, sets, strict=True)]
        chosen, kept = np.concatenate(sets), []
        for part in training:
            shares = sharing(part.corpus.text.keys[part.lines], first.text.keys[chosen])
            if shares.all():
                raise UserError(f"--holdout {self.holdout} would leave nothing to train on in {part.corpus.prefix}.")
            others_lost = np.setdiff1d(part.lines[shares], chosen if part.corpus is first else [])
            kept.append(Part(part.name, part.corpus, part.lines[~shares], {**part.dropped, _HELD_OUT: others_lost}))
        return kept + held + others

    def _cleaned(self, split: Split, corpus: Corpus) -> Part:
        dropped = self.cleaning.rejects(corpus.text.lengths)
        lines = np.delete(np.arange(len(corpus.text.lengths)), np.concatenate(list(dropped.values())))
        part = Part(split.name, corpus, lines, dropped)
        if not len(lines):
            raise UserError(f"Cleaning leaves nothing to train on.\n{part.summary()}")
        return part

    def _write_dictionaries(
        self, train: list[Part], corpora: list[Corpus], manifest: Manifest, output: DataFolder
    ) -> None:
        if self.model:
            dictionaries = Dictionaries.extend(train, self.model, self.vocab_size)
            added = len(dictionaries.target) - len(self.model.target_index)
            train[0].notes.extend(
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


def _note_overlap(parts: list[Part], training: DataFolder, output: DataFolder) -> None:
    scored = [part for part in parts if not part.is_training and output.has_text(part.name, output.target)]
    known = training_keys(training) if scored else np.empty(0, np.uint64)
    for part in scored:
        if seen := np.isin(pair_keys(output, part.name), known).sum():
            part.notes.append(f"  {seen:,} of these pairs also stand in training, and will flatter any score")
