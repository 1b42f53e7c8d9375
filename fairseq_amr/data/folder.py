"""A data folder: where its files are, and whether its sidecars can be trusted."""

import hashlib
import json
import shlex
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from fairseq_amr.data.anchors import Anchoring
from fairseq_amr.data.indexed import dataset_files
from fairseq_amr.data.manifest import Manifest, SubwordSettings, TextSettings
from fairseq_amr.data.staging import finish_commit
from fairseq_amr.data.vocabulary import GraphVocabulary, SymbolIndex, fingerprint, read_dictionary
from fairseq_amr.errors import UserError
from fairseq_amr.text.codec import Codec
from fairseq_amr.text.lines import read_lines
from fairseq_amr.text.subwords import Subwords
from fairseq_amr.trees.notation import TreeCodec
lazy from fairseq_amr.scoring.metrics import MetricSettings


def dataset_fingerprint(prefix: Path) -> str:
    return file_fingerprint(dataset_files(prefix))


def file_fingerprint(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class DataFolder:
    root: Path
    source: str
    target: str

    @classmethod
    def open(cls, root: Path, source: str | None = None, target: str | None = None) -> DataFolder:
        if not root.is_dir():
            raise UserError(f"{root} is not a data folder. Make one with `fairseq-amr prepare`.")
        finish_commit(root)
        if source and target:
            return cls(root, source, target)
        # From the dictionaries, since a language code may hold a hyphen itself.
        languages = [path.name[len("dict.") : -len(".txt")] for path in root.glob("dict.*.txt")]
        pairs = [
            (first, second)
            for first in languages
            for second in languages
            if source in (None, first) and target in (None, second) and any(root.glob(f"*.{first}-{second}.*"))
        ]
        if len(pairs) != 1:
            found = "several language pairs: name one with -s and -t" if pairs else "no binarized text"
            raise UserError(f"{root} holds {found}.")
        return cls(root, *pairs[0])

    def at(self, root: Path) -> DataFolder:
        return DataFolder(root, self.source, self.target)

    def path(self, name: str) -> Path:
        return self.root / name

    def file(self, stem: str, ending: str) -> Path:
        return self.path(f"{stem}.{self.source}-{self.target}.{ending}")

    def text(self, split: str, language: str) -> Path:
        return self.file(split, language)

    def sidecar(self, split: str) -> Path:
        return self.file(split, "graph")

    def anchors(self, split: str) -> Path:
        return self.file(split, "anchors")

    def raw(self, split: str, language: str) -> Path:
        return self.file(split, f"raw.{language}")

    def line_numbers(self, split: str) -> Path:
        return self.file(split, "lines.txt")

    def has_text(self, split: str, language: str) -> bool:
        return all(path.exists() for path in dataset_files(self.text(split, language)))

    def splits(self) -> list[str]:
        ending = self.text("", self.source).name + ".idx"
        names = [path.name.removesuffix(ending) for path in self.root.glob(f"*{ending}")]
        return sorted(names, key=lambda name: (name.startswith("test"), name))

    def training_splits(self) -> list[str]:
        """fairseq joins `train1` and so on to `train`."""
        return [split for split in self.splits() if split.rstrip("0123456789") == "train"]

    def listed_files(self) -> list[str]:
        """The files that the manifest says our commands wrote. Others in the folder are the user's."""
        manifest, paths = self.manifest, [self.manifest_path]
        paths += [self.dictionary(self.source), self.dictionary(self.target)] * bool(manifest.text)
        paths += [self.subwords_path] * bool(manifest.subwords) + [self.symbols_path] * bool(manifest.sidecars)
        for split, record in manifest.sidecars.items():
            paths += dataset_files(self.sidecar(split)) + dataset_files(self.anchors(split)) * bool(record.anchors)
        for split in manifest.provenance:
            paths.append(self.line_numbers(split))
            for language in (self.source, self.target):
                paths += [*dataset_files(self.text(split, language)), self.raw(split, language)]
        return sorted(path.name for path in paths if path.exists())

    def check_room(self) -> None:
        """New dictionaries would change the meaning of all other text that is numbered by the present ones."""
        listed, languages = self.listed_files(), (self.source, self.target)
        pairs = [f".{language}-" for language in languages] + [f"-{language}." for language in languages]
        others = [path for path in self.root.glob("*.idx") if any(pair in path.name for pair in pairs)]
        for path in [*others, *map(self.dictionary, languages)]:
            if path.exists() and path.name not in listed:
                raise UserError(
                    f"{path} belongs to another language pair, or was not made by `prepare`, and new dictionaries "
                    "would damage it. Use another --destdir."
                )

    def check_dictionaries(self) -> None:
        for language, recorded in self.manifest.dictionaries.items():
            if fingerprint(read_dictionary(path := self.dictionary(language))) != recorded:
                raise UserError(f"{path} has changed since `prepare` wrote it. Restore it, or prepare the data again.")

    def metric_settings(self, tokenize: str | None = None) -> MetricSettings:
        """For scoring this folder's targets."""
        kept = [path for split in self.splits() if (path := self.raw(split, self.target)).exists()]
        sample = list(islice(read_lines(kept[0] if kept else self.dictionary(self.target)), 1000))
        return MetricSettings.suiting(sample, self.target, tokenize)

    def definition_files(self) -> list[Path]:
        """What says how text and graphs become numbers."""
        files = [self.dictionary(self.source), self.dictionary(self.target), self.subwords_path, self.symbols_path]
        return [path for path in (*files, self.manifest_path) if path.exists()]

    def dictionary(self, language: str) -> Path:
        return self.path(f"dict.{language}.txt")

    @property
    def manifest_path(self) -> Path:
        return self.file("manifest", "json")

    @property
    def symbols_path(self) -> Path:
        return self.file("graph", "symbols.json")

    @property
    def subwords_path(self) -> Path:
        return self.file("subwords", "model")

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.read(self.manifest_path) if self.manifest_path.exists() else Manifest()

    @cached_property
    def source_symbols(self) -> list[str]:
        return read_dictionary(self.dictionary(self.source))

    @cached_property
    def subwords(self) -> Subwords | None:
        settings = self.manifest.subwords
        if settings is None:
            return None
        if not self.subwords_path.exists():
            raise UserError(f"{self.subwords_path} is missing. Restore it, or build the folder again.")
        return Subwords.load(settings.kind, self.subwords_path, settings.separator)

    @cached_property
    def symbol_index(self) -> SymbolIndex:
        return SymbolIndex(self.source_symbols)

    @cached_property
    def target_index(self) -> SymbolIndex:
        return SymbolIndex(read_dictionary(self.dictionary(self.target)))

    @cached_property
    def anchoring(self) -> Anchoring:
        return Anchoring(self.source_symbols, self.subwords)

    @property
    def has_tree_targets(self) -> bool:
        return bool(self.manifest.text and self.manifest.text.target_tree)

    @cached_property
    def codec(self) -> Codec:
        text = self.manifest.text or TextSettings(moses=False)
        return (TreeCodec if text.target_tree else Codec)(
            self.source, self.target, text.moses, text.escapes, self.subwords, text.composes
        )

    @cached_property
    def vocabulary(self) -> GraphVocabulary:
        if self.manifest.graph_format == "none":
            raise UserError(f"{self.root} has no graph sidecars. {self._advice('train')}")
        try:
            symbols = json.loads(self.symbols_path.read_text(encoding="utf-8-sig"))
        except FileNotFoundError, ValueError:
            raise UserError(f"{self.symbols_path} is missing or damaged. {self._advice('train')}") from None
        subwords = self.subwords if self.manifest.splits_labels else None
        return GraphVocabulary(self.source_symbols, symbols, self.manifest.graph_format, subwords, self.codec.composes)

    def write_subwords(self, subwords: Subwords | None, manifest: Manifest) -> None:
        manifest.subwords = SubwordSettings(subwords.kind, subwords.separator) if subwords else None
        if subwords:
            self.subwords_path.write_bytes(subwords.model)

    def write_vocabulary(self, vocabulary: GraphVocabulary, manifest: Manifest) -> None:
        manifest.graph_format, manifest.splits_labels = vocabulary.graph_format, vocabulary.subwords is not None
        self.write_subwords(vocabulary.subwords, manifest)
        self.symbols_path.write_text(json.dumps(vocabulary.symbols, indent=0) + "\n", encoding="utf-8")

    def check_sidecar(self, split: str) -> None:
        record, sidecar = self.manifest.sidecars.get(split), self.sidecar(split)
        source = self.text(split, self.source)
        if record is None or not all(path.exists() for path in dataset_files(sidecar)):
            fault = f"The graph sidecars {sidecar}.* are missing."
        elif not self.has_text(split, self.source):
            fault = f"{source}.bin or .idx is missing: graphs need the source text in memory-mapped form."
        elif record.source_dictionary != fingerprint(self.source_symbols):
            fault = f"{sidecar}.* is stale: {self.dictionary(self.source).name} has changed since."
        elif record.source != dataset_fingerprint(source):
            fault = f"{sidecar}.* is stale: {source.name}.bin has changed since."
        elif record.graph_dictionary != self.vocabulary.fingerprint:
            fault = f"{sidecar}.* is stale: the graph dictionary or its subword model has changed since."
        elif record.graphs != dataset_fingerprint(sidecar):
            fault = f"{sidecar}.* is damaged, or was swapped with another sidecar."
        else:
            return
        raise UserError(f"{fault} {self._advice(split)}")

    def check_anchors(self, split: str) -> None:
        recorded, anchors = self.manifest.sidecars[split].anchors, self.anchors(split)
        if recorded is None:
            raise UserError(f"{self.root} is from a version that found no anchors. {self._advice(split)}")
        if not all(path.exists() for path in dataset_files(anchors)) or recorded != dataset_fingerprint(anchors):
            raise UserError(f"{anchors}.* is missing or damaged. {self._advice(split)}")

    @property
    def has_anchors(self) -> bool:
        return all(record.anchors for record in self.manifest.sidecars.values())

    def has_sound_sidecar(self, split: str) -> bool:
        try:
            self.check_sidecar(split)
            self.check_anchors(split)
        except UserError:
            return False
        return True

    def _advice(self, split: str) -> str:
        destination = f"--destdir {shlex.quote(str(self.root))}"
        if record := self.manifest.sidecars.get(split):
            # Moses was once the default, and so is missing from the commands of older folders.
            moses = " --moses" * (
                self.codec.uses_moses and "prepare" in record.command and "--moses" not in record.command
            )
            return f"Rebuild with: {record.command}{moses} {destination} --overwrite"
        if self.manifest.text:
            return "Run `fairseq-amr prepare` with graphs beside the text, or use --decoders text."
        flag = next((f"--{kind}pref" for kind in ("valid", "test") if split.startswith(kind)), "--trainpref")
        languages = shlex.join(["-s", self.source, "-t", self.target])
        return (
            f"Build them with: fairseq-amr binarize {languages} {flag} PREFIX {destination} "
            "(a model with --decoders text needs none)."
        )
