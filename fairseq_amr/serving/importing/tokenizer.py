"""A `transformers` tokenizer as our dictionary, subword model, and the symbols that choose the languages."""

import base64
import json
import re
from dataclasses import dataclass
from typing import Any

from fairseq_amr.data.vocabulary import SPECIAL_SYMBOLS
from fairseq_amr.errors import UserError
from fairseq_amr.text.languages import best_match, short_code
from fairseq_amr.text.pretrained import PretrainedTokenizer
from fairseq_amr.text.subwords import PRETRAINED, Subwords

# As NLLB, mBART, M2M-100 and Marian write them.
_LANGUAGE_TAG = re.compile(r"([a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2})|__(\w{2,3})__|>>(\w+)<<")


@dataclass(frozen=True)
class Vocabulary:
    """`rows` gives the model's own number for each of our symbols, or None if it has no such symbol."""

    symbols: list[str]
    rows: list[int | None]
    subwords: Subwords

    @classmethod
    def of(cls, tokenizer: Any, size: int) -> Vocabulary:
        names = {row: name for name, row in _rows_by_name(tokenizer).items()}
        # Its padding symbol becomes an ordinary one, since the decoder may start from it.
        special = [_rows_by_name(tokenizer).get("<s>"), None, tokenizer.eos_token_id, tokenizer.unk_token_id]
        rows: list[int | None] = [*special, *(row for row in range(size) if row not in special)]
        reserved, symbols, pieces = set(tokenizer.all_special_ids), list(SPECIAL_SYMBOLS), []
        for row in rows[len(special) :]:
            name = names.get(row or 0, "")
            # A dictionary cannot hold a space.
            is_usable = name.split() == [name] and name not in SPECIAL_SYMBOLS
            symbols.append(name if is_usable else f"<row_{row}>")
            pieces += [name] * (is_usable and row not in reserved and not _LANGUAGE_TAG.fullmatch(name))
        engines = _engines(tokenizer)
        is_byte_level = (engines[0].get("tokenizers", {}).get("decoder") or {}).get("type") == "ByteLevel"
        return cls(symbols, rows, Subwords(PRETRAINED, PretrainedTokenizer.store(engines, pieces, is_byte_level)))

    def numbers(self, rows: list[int]) -> str:
        return " ".join(str(self.rows.index(row)) for row in rows)


def _rows_by_name(tokenizer: Any) -> dict[str, int]:
    """M2M-100's tokenizer keeps its language tags apart."""
    return tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})


def _engines(tokenizer: Any) -> list[dict[str, Any]]:
    if hasattr(tokenizer, "backend_tokenizer"):
        stored = json.loads(tokenizer.backend_tokenizer.to_str())
        return [{"tokenizers": stored | {"post_processor": None, "truncation": None, "padding": None}}]
    models = [getattr(tokenizer, name) for name in ("sp_model", "spm_source", "spm_target") if hasattr(tokenizer, name)]
    if not models:
        raise UserError(f"The tokenizer {type(tokenizer).__name__} cannot be imported.")
    return [{"sentencepiece": base64.b64encode(model.serialized_model_proto()).decode()} for model in models]


@dataclass(frozen=True)
class Frame:
    """The model's own numbers for what it expects around a source, and before a translation."""

    source_prefix: list[int]
    source_suffix: list[int]
    target_prefix: list[int]

    @classmethod
    def of(cls, tokenizer: Any, config: Any, source: str, target: str, task: str | None) -> Frame:
        tags = {
            next(filter(None, found.groups())): row
            for name, row in _rows_by_name(tokenizer).items()
            if (found := _LANGUAGE_TAG.fullmatch(name))
        }
        asked = []
        if config.model_type == "marian":
            _check_marian_languages(tokenizer, source, target)
            asked = [tags[_tag_for(target, list(tags))]] if tags else []
        elif config.model_type in ("m2m_100", "mbart"):
            tokenizer.src_lang, tokenizer.tgt_lang = (_tag_for(code, list(tags)) for code in (source, target))
        elif task is None and config.model_type != "bart":
            task = _t5_task(config, source, target)
        asked += tokenizer(task.strip(), add_special_tokens=False).input_ids if task else []
        before, after = _around(tokenizer(text="").input_ids, tokenizer.eos_token_id)
        opening, closing = _around(tokenizer(text_target="").input_ids, tokenizer.eos_token_id)
        # The first mBART moves the tag that closes a target to the front.
        return cls(before + asked, after, (closing or [config.decoder_start_token_id]) + opening)


def _around(rows: list[int], end: int) -> tuple[list[int], list[int]]:
    if end not in rows:
        raise UserError("This model's tokenizer does not end sentences with </s>, which fairseq-amr cannot reproduce.")
    return rows[: rows.index(end)], rows[rows.index(end) + 1 :]


def _tag_for(code: str, tags: list[str]) -> str:
    tag = best_match(code, tags)
    if tag is None:
        raise UserError(f"This model has no one tag for the language '{code}'. It has: {' '.join(sorted(tags))}.")
    return tag


def _check_marian_languages(tokenizer: Any, source: str, target: str) -> None:
    for asked, own in ((source, tokenizer.source_lang), (target, tokenizer.target_lang)):
        # Longer codes name whole groups of languages.
        if len(short_code(own) or "") == 2 and short_code(own) != short_code(asked):
            raise UserError(
                f"This model translates {tokenizer.source_lang} into {tokenizer.target_lang}, not '{asked}'."
            )


def _t5_task(config: Any, source: str, target: str) -> str:
    tasks = getattr(config, "task_specific_params", None) or {}
    task = tasks.get(f"translation_{short_code(source)}_to_{short_code(target)}")
    if task is None:
        known = [
            name.removeprefix("translation_").replace("_", " ") for name in tasks if name.startswith("translation_")
        ]
        raise UserError(
            f"This model has no task for {source} to {target}. It has: {', '.join(known) or 'none'}. "
            "To teach it one, name it, as in --prefix 'translate English to Yoruba:'."
        )
    return task["prefix"]
