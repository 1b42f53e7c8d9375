"""Dependency trees through spaCy."""

from typing import Any

from fairseq_amr.errors import UserError
from fairseq_amr.parsers.base import Outcome, Parser, ParserOptions, import_extra


class SpacyParser(Parser):
    graph_format = "conllu"

    def __init__(self, name: str, options: ParserOptions) -> None:
        if options.beam:
            raise UserError("--beam is for amrlib models. spaCy has no beam.")
        spacy = import_extra("spacy")
        spacy.prefer_gpu()
        try:
            self._nlp = spacy.load(name, exclude=["ner"])
        except (OSError, ValueError, ImportError) as error:
            raise UserError(
                f"'{name}' is neither an amrlib model folder (with amrlib_meta.json) nor a spaCy pipeline: {error}"
            ) from None
        if not self._nlp("A test.").has_annotation("DEP"):
            raise UserError(f"The spaCy pipeline '{name}' has no dependency parser.")
        self._batch_size = options.batch_size or 128
        self.chunk_lines = 8 * self._batch_size

    def comments(self, number: int, sentence: str) -> str:
        return f"# sent_id = {number}\n# text = {sentence}".rstrip()

    def parse_batch(self, sentences: list[str]) -> list[Outcome]:
        documents = list(map(self._nlp.make_doc, sentences))
        for document in documents:
            # A line gets one tree, however many sentences spaCy would see in it.
            for token in document[1:]:
                token.is_sent_start = False
        return list(map(_conllu, self._nlp.pipe(documents, batch_size=self._batch_size)))


def _conllu(document: Any) -> str:
    root = next(token.i for token in document if token.head == token)
    rows = []
    for token in document:
        head, relation = token.head.i + 1, token.dep_
        if token.head == token:
            head, relation = (0, "root") if token.i == root else (root + 1, "dep")
        spacing = "" if token.whitespace_ or token.i == len(document) - 1 else "SpaceAfter=No"
        fields = [token.text, token.lemma_, token.pos_, token.tag_, str(token.morph), str(head), relation, "", spacing]
        rows.append("\t".join([str(token.i + 1), *(field or "_" for field in fields)]))
    return "\n".join(rows)
