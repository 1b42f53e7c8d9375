"""Raw sentences and graphs in, translations out."""

import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import penman
import torch

import fairseq_amr.register  # noqa: F401
from fairseq_amr.data.encoding import encode_graphs
from fairseq_amr.data.vocabulary import END, UNKNOWN
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.levi import LeviGraph
from fairseq_amr.graphs.pairing import parse_in_step
from fairseq_amr.models.model_folder import ModelFolder, description_of
from fairseq_amr.search.generator import DEFAULT_MAX_LEN_A, DEFAULT_MAX_LEN_B, Generator
from fairseq_amr.speed.frozen import DTYPES
from fairseq_amr.speed.threads import use_one_thread_after_forks
from fairseq_amr.tasks.text import pieces_of
from fairseq_amr.text.lines import is_blank
from fairseq_amr.trees.notation import TreeCodec
from fairseq_amr.trees.tree import sentence_of, to_conllu

from fairseq.data import data_utils  # isort: skip

Graph: TypeAlias = str | penman.Graph | None


@dataclass(frozen=True)
class SearchOptions:
    """`max_tokens` and `batch_size` bound a batch. An output has at most `max_len_a * source + max_len_b` pieces."""

    beam: int = 5
    nbest: int = 1
    lenpen: float = 1.0
    max_len_a: float = DEFAULT_MAX_LEN_A
    max_len_b: int = DEFAULT_MAX_LEN_B
    max_tokens: int = 4096
    batch_size: int = 256


@dataclass(frozen=True)
class Translation:
    """`score` is the mean natural log-probability of a piece, under the length penalty. Tree models give `conllu`."""

    text: str
    score: float
    conllu: str | None


@dataclass(frozen=True)
class Result:
    """Best first. A blank sentence has no translation, nor has one that is too long, which `problem` then says."""

    translations: list[Translation]
    problem: str | None = None

    @property
    def text(self) -> str:
        return self.translations[0].text if self.translations else ""


class Translator:
    """Threads can share one. Sent to another process, it opens its folder there."""

    def __init__(self, folder: ModelFolder, model: Any, precision: str) -> None:
        self.folder = folder
        self._model = model
        self._precision = precision
        self._source = folder.data.root.resolve(), description_of(folder.data.root)

    @classmethod
    def load(
        cls, path: str | Path, precision: str = "fp32", device: str | None = None, accelerate: bool = True
    ) -> "Translator":
        """`path` is a folder from `fairseq-amr export`. The default device is a GPU if there is one."""
        if precision not in DTYPES:
            raise UserError(f"The precision is one of {', '.join(DTYPES)}, not '{precision}'.")
        if precision == "int8" and not accelerate:
            raise UserError("int8 is part of the acceleration, and cannot be used without it.")
        use_one_thread_after_forks()
        folder = ModelFolder.open(Path(path), accelerate)
        return cls(folder, folder.load().to(device or ("cuda" if torch.cuda.is_available() else "cpu")), precision)

    def __reduce__(self) -> tuple[Any, ...]:
        (root, description), device = self._source, str(next(self._model.parameters()).device)
        return _reopened, (root, json.dumps(description), self._precision, device, self.folder.accelerates)

    @property
    def graph_format(self) -> str:
        """`amr`, `conllu`, or `none` for a model that reads text alone."""
        return self.folder.data.manifest.graph_format

    def translate(self, sentences: Iterable[str], graphs: Iterable[Graph] | None = None, **options: Any) -> list[str]:
        """One translation for each sentence. A graph of None is waived. `options` are those of `SearchOptions`."""
        return [result.text for result in self.search(sentences, graphs, **options)]

    def search(self, sentences: Iterable[str], graphs: Iterable[Graph] | None = None, **options: Any) -> list[Result]:
        """As `translate`, with scores and `nbest` translations."""
        if isinstance(sentences, str) or isinstance(graphs, str | penman.Graph):
            raise TypeError("Sentences and graphs come in lists, also when there is only one.")
        lines = list(sentences)
        parsed = None
        if self.graph_format != "none":
            if graphs is None:
                raise UserError(f"This model reads {self.graph_format} graphs. Pass one, or None, for each sentence.")
            texts = [penman.encode(graph) if isinstance(graph, penman.Graph) else graph for graph in graphs]
            parsed, failures = parse_in_step(lines, texts, self.graph_format)
            _warn(f"Graph {index + 1} failed, and was left out: {cause}" for index, cause in failures.items())
        results = self.search_parsed(lines, parsed, SearchOptions(**options))
        _warn(f"Sentence {number} {result.problem}" for number, result in enumerate(results, 1) if result.problem)
        return results

    def search_parsed(
        self,
        lines: list[str],
        graphs: Sequence[LeviGraph | None] | None,
        options: SearchOptions,
        advance: Callable[[int], object] = int,
    ) -> list[Result]:
        """Without graphs, every sentence gets the placeholder."""
        if not 1 <= options.nbest <= options.beam:
            raise UserError(f"nbest ({options.nbest}) must be between 1 and the beam size ({options.beam}).")
        data, limit = self.folder.data, self._model.max_positions()[0]
        results, sources = [Result([])] * len(lines), {}
        for index, line in enumerate(lines):
            if is_blank(line):
                continue
            tokens = [*map(data.symbol_index.__getitem__, data.codec.encode(line.replace("\n", " "))), END]
            if len(tokens) > limit:
                results[index] = Result(
                    [], f"is not translated: it has {len(tokens):,} pieces, and the model takes {limit:,}"
                )
            else:
                sources[index] = tokens
        generator = self._generator(options)
        for batch in _batches({index: len(tokens) for index, tokens in sources.items()}, options):
            inputs = self._inputs(
                [sources[index] for index in batch], [graphs[index] if graphs else None for index in batch]
            )
            for index, found in zip(batch, generator.generate([self._model], {"net_input": inputs}), strict=True):
                problem = "reached the output length limit, and may be cut short" if found[0]["cut"] else None
                if UNKNOWN in sources[index] and self.folder.origin.imported_from:
                    problem = problem or "has characters that the model lacks; `prepare --model` and training add them"
                results[index] = Result(list(map(self._translation, found[: options.nbest])), problem)
            advance(len(batch))
        return results

    def _inputs(self, sources: list[list[int]], graphs: list[LeviGraph | None]) -> dict[str, Any]:
        folder, device = self.folder, next(self._model.parameters()).device
        padded = data_utils.collate_tokens(
            list(map(torch.tensor, sources)), folder.source_dictionary.pad(), left_pad=True
        )
        if self.graph_format == "none":
            return {"src_tokens": padded.to(device)}
        encoded = encode_graphs(folder.data, sources, graphs, folder.graph_control, self._model.encoder.uses_anchors)
        return {"src_tokens": padded.to(device), "graphs": encoded}

    def _generator(self, options: SearchOptions) -> Generator:
        return Generator(
            [self._model],
            self.folder.target_dictionary,
            precision=self._precision,
            reports_cuts=False,
            emits_trees=self.folder.data.has_tree_targets,
            beam_size=options.beam,
            len_penalty=options.lenpen,
            max_len_a=options.max_len_a,
            max_len_b=options.max_len_b,
        )

    def _translation(self, hypothesis: dict[str, Any]) -> Translation:
        pieces = pieces_of(hypothesis["tokens"], self.folder.target_dictionary)
        codec = self.folder.data.codec
        if not isinstance(codec, TreeCodec):
            return Translation(codec.decode(pieces), float(hypothesis["score"]), None)
        tree = codec.tree(pieces)
        return Translation(codec.detokenize(sentence_of(tree)), float(hypothesis["score"]), to_conllu(tree))


@lru_cache(maxsize=2)
def _reopened(root: Path, description: str, precision: str, device: str, accelerate: bool) -> Translator:
    """Once for each process, since a pool sends the translator along with every task."""
    if description_of(root) != json.loads(description):
        raise UserError(f"{root} has changed since this Translator loaded it.")
    return Translator.load(root, precision, device, accelerate)


def _batches(lengths: dict[int, int], options: SearchOptions) -> list[list[int]]:
    batches: list[list[int]] = []
    for index in sorted(lengths, key=lengths.__getitem__):
        if not batches or len(batches[-1]) >= min(options.batch_size, options.max_tokens // lengths[index]):
            batches.append([])
        batches[-1].append(index)
    return batches


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=4)
