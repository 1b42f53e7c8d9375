"""Raw sentences and graphs in, translations out."""

import json
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import penman
import torch

import fairseq_amr.register  # noqa: F401
from fairseq_amr.data.encoding import encode_graphs
from fairseq_amr.data.vocabulary import END, UNKNOWN
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.levi import LeviGraph
from fairseq_amr.graphs.pairing import parse_in_step
from fairseq_amr.models.model_folder import ModelFolder, description_of
from fairseq_amr.parsers import Parser, ParserOptions, graph_format_of, load_parser, load_recorded_parser
from fairseq_amr.search.generator import Generator
from fairseq_amr.serving.results import Result, SearchOptions, Translation
from fairseq_amr.speed.frozen import DTYPES
from fairseq_amr.speed.threads import use_one_thread_after_forks
from fairseq_amr.tasks.text import pieces_of
from fairseq_amr.text.lines import is_blank
from fairseq_amr.text.sentences import split_sentences
from fairseq_amr.trees.notation import TreeCodec
from fairseq_amr.trees.tree import sentence_of, to_conllu

from fairseq.data import data_utils  # isort: skip

type Graph = str | penman.Graph | None


# For a model that does not record its training sentences' lengths, in pieces.
_USUAL_LONG_SOURCE = 64


class Translator:
    """Threads can share one. Sent to another process, it opens its folder there."""

    def __init__(self, folder: ModelFolder, model: Any, precision: str, parser: str | None = None) -> None:
        self.folder = folder
        self.model = model
        self._precision = precision
        self._parser_name, self._parsing = parser, threading.Lock()
        self._of_this_thread = threading.local()
        self._source = folder.data.root.resolve(), description_of(folder.data.root)
        # Reads the tokenization now, since the folder or the working directory may change later.
        self.tokens("")

    @classmethod
    def load(
        cls,
        path: str | Path,
        precision: str = "fp32",
        device: str | None = None,
        accelerate: bool = True,
        parser: str | Path | None = None,
    ) -> Translator:
        """`path` is a folder from `fairseq-amr export`. The default device is a GPU if there is one.

        `parser` gives sentences their graphs. The default is the one that `prepare --parser` used, if any.
        """
        if precision not in DTYPES:
            raise UserError(f"The precision is one of {', '.join(DTYPES)}, not '{precision}'.")
        if precision == "int8" and not accelerate:
            raise UserError("int8 is part of the acceleration, and cannot be used without it.")
        use_one_thread_after_forks()
        folder = ModelFolder.open(Path(path), accelerate)
        wanted = folder.data.manifest.graph_format
        if parser and wanted not in ("none", graph_format_of(str(parser))):
            raise UserError(f"The model was trained on {wanted} graphs, and the parser gives another kind.")
        model = folder.load().to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        return cls(folder, model, precision, str(parser) if parser else None)

    @cached_property
    def parser(self) -> Parser | None:
        if self.graph_format == "none":
            return None
        options = ParserOptions(precision=self._precision)
        if self._parser_name:
            return load_parser(self._parser_name, options)
        recorded = self.folder.data.manifest.parser
        return load_recorded_parser(recorded, self.folder.data.root, options) if recorded else None

    def __reduce__(self) -> tuple[Any, ...]:
        (root, description), device = self._source, str(next(self.model.parameters()).device)
        return _reopened, (
            root,
            json.dumps(description),
            self._precision,
            device,
            self.folder.accelerates,
            self._parser_name,
        )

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
        if self.graph_format != "none" and graphs is None and self.parser is None:
            raise UserError(
                f"This model reads {self.graph_format} graphs. Give it a parser, or a graph or None for each."
            )
        if self.graph_format != "none" and graphs is not None:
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
        """A long line without a graph is translated sentence by sentence. Without any graphs, a parser gives them."""
        if not 1 <= options.nbest <= options.beam:
            raise UserError(f"nbest ({options.nbest}) must be between 1 and the beam size ({options.beam}).")
        data, given = self.folder.data, graphs or [None] * len(lines)
        parted = [
            split_sentences(line, data.source, self._is_long) if options.split and graph is None else [line]
            for line, graph in zip(lines, given, strict=True)
        ]
        parts = list(chain.from_iterable(parted))
        own = [graph for graph, each in zip(given, parted, strict=True) for _ in each]
        failures: dict[int, str] = {}
        if graphs is None and self.parser:
            own, failures = self.parse(parts)
        found = self._search(parts, own, options, lambda count: advance(round(count * len(lines) / len(parts))))
        for index, cause in failures.items():
            problem = found[index].problem or f"is translated without a graph: {cause}"
            found[index] = Result(found[index].translations, problem)
        ends = accumulate(map(len, parted))
        return [
            Result.joined(found[end - len(each) : end], data.target) for each, end in zip(parted, ends, strict=True)
        ]

    def _is_long(self, line: str) -> bool:
        longest = self.folder.data.manifest.long_source or _USUAL_LONG_SOURCE
        # No piece is shorter than a byte, so most lines need no count.
        return len(line.encode(errors="replace")) >= longest and len(self.tokens(line)) > longest

    def tokens(self, line: str) -> list[int]:
        data = self.folder.data
        return [*map(data.symbol_index.__getitem__, data.codec.encode(line.replace("\n", " "))), END]

    def parse(self, lines: list[str]) -> tuple[list[LeviGraph | None], dict[int, str]]:
        assert self.parser
        with self._parsing:  # the libraries promise nothing about threads
            records = self.parser.records(lines, 1)
        graphs, _ = parse_in_step(lines, [None if cause else text for text, cause in records], self.graph_format)
        return graphs, {index: cause for index, (_, cause) in enumerate(records) if cause}

    def _search(
        self, lines: list[str], graphs: list[LeviGraph | None], options: SearchOptions, advance: Callable[[int], object]
    ) -> list[Result]:
        limit, results, sources = self.model.max_positions()[0], [Result([])] * len(lines), {}
        for index, line in enumerate(lines):
            tokens = [] if is_blank(line) else self.tokens(line)
            if len(tokens) > limit:
                problem = f"is not translated: it has {len(tokens):,} pieces, and the model takes {limit:,}"
                results[index] = Result([], problem)
            elif tokens:
                sources[index] = tokens
        generator = self.generator(options)
        for batch in _batches({index: len(tokens) for index, tokens in sources.items()}, options):
            inputs = self.inputs([sources[index] for index in batch], [graphs[index] for index in batch])
            for index, found in zip(batch, generator.generate([self.model], {"net_input": inputs}), strict=True):
                problems = ["reached the output length limit, and may be cut short"] * found[0]["cut"]
                if UNKNOWN in sources[index] and self.folder.origin.imported_from:
                    problems.append("has characters that the model lacks; `prepare --model` and training add them")
                results[index] = Result(
                    list(map(self._translation, found[: options.nbest])), next(iter(problems), None)
                )
            advance(len(batch))
        return results

    def inputs(self, sources: list[list[int]], graphs: list[LeviGraph | None]) -> dict[str, Any]:
        folder, device = self.folder, next(self.model.parameters()).device
        padded = data_utils.collate_tokens(
            list(map(torch.tensor, sources)), folder.source_dictionary.pad(), left_pad=True
        )
        if self.graph_format == "none":
            return {"src_tokens": padded.to(device)}
        encoded = encode_graphs(folder.data, sources, graphs, folder.graph_control, self.model.encoder.uses_anchors)
        return {"src_tokens": padded.to(device), "graphs": encoded}

    def generator(self, options: SearchOptions) -> Generator:
        """Each thread keeps its last one, since making it takes a quarter as long as a short sentence."""
        kept = self._of_this_thread
        if getattr(kept, "settings", None) != (options, self.model) or self.model.training:
            kept.generator, kept.settings = self._new_generator(options), (options, self.model)
        return kept.generator

    def _new_generator(self, options: SearchOptions) -> Generator:
        return Generator(
            [self.model],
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
def _reopened(root: Path, description: str, *settings: Any) -> Translator:
    """Once for each process, since a pool sends the translator along with every task."""
    if description_of(root) != json.loads(description):
        raise UserError(f"{root} has changed since this Translator loaded it.")
    return Translator.load(root, *settings)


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
