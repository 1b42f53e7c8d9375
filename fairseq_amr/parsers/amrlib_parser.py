"""AMR through amrlib, which takes a GPU by itself if there is one."""

import logging
import re
from itertools import compress
from pathlib import Path

from fairseq_amr.errors import UserError
from fairseq_amr.graphs.levi import GraphError
from fairseq_amr.parsers.base import Outcome, Parser, ParserOptions, import_extra
lazy from fairseq_amr.parsers.engine import Engine


class AmrlibParser(Parser):
    graph_format = "amr"

    def __init__(self, folder: Path, options: ParserOptions) -> None:
        amrlib = import_extra("amrlib")
        # It logs each beam that it cannot read. We report each sentence that fails.
        logging.getLogger("amrlib").setLevel(logging.CRITICAL)
        batch_size = options.batch_size or 32
        self.chunk_lines = 4 * batch_size  # amrlib sorts these by length
        beams = {"num_beams": options.beam} if options.beam else {}
        try:
            self._model = amrlib.load_stog_model(str(folder), batch_size=batch_size, **beams)
        except Exception as error:
            raise UserError(f"amrlib cannot load {folder}: {type(error).__name__}: {error}") from None
        if type(self._model).__module__ == "amrlib.models.parse_xfm.inference":
            self._use_our_engine(options.precision)
        elif options.precision != "fp32":
            raise UserError("--precision needs an amrlib model of the parse_xfm kind.")

    def _use_our_engine(self, precision: str) -> None:
        # A graph repeats itself. amrlib turns BART's ban on that off, but in a place that `transformers` 5 ignores.
        self._model.model.generation_config.no_repeat_ngram_size = 0
        try:
            self._model.model = Engine(self._model.model, precision)
        except UserError as error:
            if precision != "fp32":
                raise UserError(f"{error} Leave out --precision.") from None

    def comments(self, number: int, sentence: str) -> str:
        # In a comment, '::' would start another key.
        return f"# ::id {number}\n# ::snt {re.sub(':(?=:)', ': ', sentence)}".rstrip()

    def parse_batch(self, sentences: list[str]) -> list[Outcome]:
        fits = list(map(self._fits, sentences))
        whole = list(compress(sentences, fits))
        graphs = iter(self._model.parse_sents(whole, add_metadata=False) if whole else [])
        too_long = GraphError("longer than the parser reads")
        return [(next(graphs) or GraphError("the parser gave None")) if fit else too_long for fit in fits]

    def _fits(self, sentence: str) -> bool:
        """amrlib would clip a long sentence, and give the graph of its beginning."""
        limit = getattr(self._model, "max_sent_len", None)
        return limit is None or len(self._model.tokenizer(sentence, verbose=False)["input_ids"]) <= limit
