"""How a data folder's text was split, which a folder from fairseq-preprocess does not record."""

import re

import numpy as np

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import RowReader
from fairseq_amr.data.manifest import TextSettings
from fairseq_amr.data.vocabulary import read_dictionary
from fairseq_amr.errors import UserError
from fairseq_amr.text.pieces import SPACE_MARK
from fairseq_amr.text.subwords import Subwords

_SAMPLED_LINES = 2000
_SPLIT_MARK = re.compile(r"\w [.,](?!\S)")
_ATTACHED_MARK = re.compile(r"\w[.,](?!\S)")


def subwords_of(data: DataFolder, named: Subwords | None) -> Subwords | None:
    if data.subwords and named not in (None, data.subwords):
        raise UserError(f"{data.root} was built with another subword model. Leave out --bpe.")
    subwords = data.subwords or named
    symbols = [*data.source_symbols, *read_dictionary(data.dictionary(data.target))]
    if subwords is None and any(each.startswith(SPACE_MARK) or each.endswith("@@") for each in symbols):
        raise UserError(f"{data.root} holds subwords. Name their model with --sentencepiece-model or --bpe-codes.")
    return subwords


def text_settings_of(
    data: DataFolder, subwords: Subwords | None, tokenizer: str | None, no_escape: bool
) -> TextSettings | None:
    if recorded := data.manifest.text:
        if tokenizer not in (None, "moses" if recorded.moses else "none"):
            raise UserError(f"{data.root} records its own tokenization. Leave out --tokenizer.")
        return recorded
    if tokenizer == "none":
        return None
    samples = [_sample(data, language, subwords) for language in (data.source, data.target)]
    if tokenizer == "moses":
        # Escaped text has no bare quotation mark or apostrophe.
        return TextSettings(moses=True, escapes=not no_escape and not re.search("['\"]", samples[0]))
    if any(len(_SPLIT_MARK.findall(text)) > len(_ATTACHED_MARK.findall(text)) for text in samples):
        raise UserError(
            f"The text in {data.root} is tokenized, and the folder does not say how. Pass --tokenizer moses "
            "to translate raw text, or --tokenizer none if your input will be tokenized already."
        )
    return None


def _sample(data: DataFolder, language: str, subwords: Subwords | None) -> str:
    splits = [split for split in data.splits() if data.has_text(split, language)]
    symbols, join = read_dictionary(data.dictionary(language)), subwords.join if subwords else " ".join
    if not splits:
        # A word that only ever stands apart from its full stop shows in the dictionary too.
        return " ".join(f"a {symbol}" for symbol in symbols if not subwords and symbol.endswith((".", ",")))
    text = RowReader(data.text(splits[0], language))
    rows = text.take(np.arange(min(len(text), _SAMPLED_LINES))).split()
    return "\n".join(join([symbols[token] for token in row[:-1].tolist()]) for row in rows)
