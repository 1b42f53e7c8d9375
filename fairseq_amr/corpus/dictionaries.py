"""A new folder's subword model and dictionaries: learnt from the training text, or taken from a model."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fairseq_amr.corpus.split_writer import Corpus, Part
from fairseq_amr.corpus.target_trees import symbols_for
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.manifest import Manifest
from fairseq_amr.data.vocabulary import SPECIAL_SYMBOLS, GraphVocabulary, fingerprint, read_dictionary, write_dictionary
from fairseq_amr.text.learn_subwords import learn_subwords
from fairseq_amr.text.subwords import PRETRAINED, Subwords

DEFAULT_VOCAB_SIZE = 8000
_SUBWORD_SAMPLE_PAIRS = 500_000


@dataclass(frozen=True)
class Dictionaries:
    subwords: Subwords | None
    source: list[str]
    target: list[str]

    @classmethod
    def learn(
        cls, train: list[Part], corpora: list[Corpus], subwords: Subwords | None, size: int | None
    ) -> Dictionaries:
        subwords = subwords or learn_subwords([*_sample(train, 0), *_sample(train, 1)], size or DEFAULT_VOCAB_SIZE)
        symbols = subwords.symbols(itertools.chain(_lines(train, 0), _lines(train, 1)))
        if train[0].corpus.trees:
            symbols += symbols_for(corpus.trees for corpus in corpora if corpus.trees)
        return cls(subwords, symbols, symbols)

    @classmethod
    def extend(cls, train: list[Part], model: DataFolder, size: int | None) -> Dictionaries:
        """A model's, followed by what it lacks for this text."""
        own = [read_dictionary(model.dictionary(language)) for language in (model.source, model.target)]
        subwords = model.subwords
        if subwords and subwords.kind == PRETRAINED:
            subwords, new = subwords.extended(_sample(train, 0), _sample(train, 1), size or DEFAULT_VOCAB_SIZE)
            met = [new, new]
        else:
            texts = (_lines(train, side) for side in (0, 1))
            met = [sorted({piece for line in lines for piece in model.codec.split(line)}) for lines in texts]
            met = [met[0] + met[1]] * 2 if own[0] == own[1] else met
        source, target = (
            list(dict.fromkeys(known + new))[len(SPECIAL_SYMBOLS) :] for known, new in zip(own, met, strict=True)
        )
        return cls(subwords, source, target)

    def write(self, output: DataFolder, manifest: Manifest, train: list[Part], model: DataFolder | None) -> None:
        for language, symbols in ((output.source, self.source), (output.target, self.target)):
            write_dictionary(output.dictionary(language), symbols)
            manifest.dictionaries[language] = fingerprint(read_dictionary(output.dictionary(language)))
        output.write_subwords(self.subwords, manifest)
        if model and model.manifest.graph_format == manifest.graph_format != "none":
            kept = model.vocabulary
            output.write_vocabulary(dataclasses.replace(kept, subwords=kept.subwords and self.subwords), manifest)
            output.write_subwords(self.subwords, manifest)
        elif manifest.graph_format != "none":
            assert manifest.text
            labels = (label for part in train for label in _labels(part))
            splitting = manifest.graph_format, self.subwords, manifest.text.composes
            output.write_vocabulary(GraphVocabulary.learn(labels, output.source_symbols, *splitting), manifest)
        manifest.write(output.manifest_path)


def _lines(train: list[Part], side: int) -> Iterator[str]:
    return (line for part in train for line in part.corpus.text.lines(side, part.lines))


def _sample(train: list[Part], side: int) -> Iterator[str]:
    share = _SUBWORD_SAMPLE_PAIRS / sum(len(part.lines) for part in train)
    for part in train:
        # At random and not at a stride, which could fall in step with a corpus's own structure.
        chosen = np.random.default_rng(0).permutation(part.lines)[: round(share * len(part.lines))]
        yield from part.corpus.text.lines(side, chosen)


def _labels(part: Part) -> Iterator[str]:
    graphs = part.corpus.graphs
    assert graphs
    return graphs.scanned.labels_of(graphs.graph_of_line[part.lines])
