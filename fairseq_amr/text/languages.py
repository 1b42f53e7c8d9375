"""The one place that turns a language, however its code is spelt, into ways to split and stem its text."""

import re
from collections.abc import Sequence
from pathlib import Path

import langcodes
import regex

from fairseq_amr.text.words import HAN_AND_KANA, UNSPACED_ALPHABETS

STEMMERS = {
    "ar": "arabic", "da": "danish", "de": "german", "en": "english", "es": "spanish", "fi": "finnish",
    "fr": "french", "hu": "hungarian", "it": "italian", "nb": "norwegian", "nl": "dutch", "nn": "norwegian",
    "no": "norwegian", "pt": "portuguese", "ro": "romanian", "ru": "russian", "sv": "swedish",
}  # fmt: skip

_CHINESE_SCRIPTS = ("Hans", "Hant", "Hani")
# Korean has spaces, but between phrases. sacreBLEU's tokenizers for it and for Japanese need a further install.
_BY_CHARACTER = ("Jpan", "Hira", "Kana", "Kore", "Hang", "Thai", "Laoo", "Khmr", "Mymr", "Tibt")
_LETTER = regex.compile(r"\p{L}")
_HAN = regex.compile(r"\p{Han}")
_UNSPACED = regex.compile(rf"(?=\p{{L}})[{HAN_AND_KANA}{UNSPACED_ALPHABETS}\p{{Hangul}}]")
# In a file's name, `en-de` is a language pair. These look like one, and are a language with its region.
_REGIONAL = ("pt-br", "zh-tw", "zh-sg", "fr-ca", "en-ca", "fr-be", "nl-be", "fr-ch", "de-ch", "es-ar")


def _parsed(code: str | None) -> langcodes.Language | None:
    try:
        language = langcodes.Language.get(code or "und").prefer_macrolanguage()
    except ValueError:
        return None
    return language if language.language and langcodes.tag_is_valid(language.language) else None


def short_code(code: str | None) -> str | None:
    """`de` for `DE`, `deu`, `ger`, `de-AT` and `deu_Latn`."""
    language = _parsed(code)
    return language.language if language else None


def names_language(heading: str, code: str) -> bool:
    """Whether a column's heading, such as `de`, `German`, `Deutsch` or `text_de`, stands for this language."""
    wanted, words = short_code(code), re.findall(r"[^\W\d_]+", heading)
    if heading.strip().casefold() == code.casefold():
        return True
    if wanted is None or len(words) > 3 or len(heading) > 30:
        return False
    if own := short_code(heading.strip()):
        return own == wanted
    # `id` is also Indonesian's code.
    return any(wanted in (word != "id" and short_code(word), _code_of_name(word)) for word in words)


def _code_of_name(name: str) -> str | None:
    try:
        return short_code(str(langcodes.find(name))) if len(name) > 2 or not name.isascii() else None
    except LookupError:
        return None


def joins_without_spaces(code: str) -> bool:
    """Chinese and Japanese put no space between sentences."""
    return short_code(code) in ("zh", "ja")


def best_match(code: str, tags: Sequence[str]) -> str | None:
    """The one tag for this language, in the script that the code names or that is usual."""
    asked = _parsed(code)
    if code in tags or asked is None:
        return code if code in tags else None
    found = {tag: language for tag in tags if (language := _parsed(tag)) and language.language == asked.language}
    fitting = [tag for tag, language in found.items() if language.maximize().script == asked.maximize().script]
    return fitting[0] if len(fitting) == 1 else None


def code_in_name(path: Path) -> str | None:
    """The last ending that names a language. Three-letter codes also spell `txt` and `ref`, so few of them count."""

    def is_language(text: str) -> bool:
        return len(short_code(text) or "") == 2

    for ending in reversed(path.name.split(".")[1:]):
        is_pair = re.fullmatch("[a-z]{2}-[a-z]{2}", ending) and is_language(ending[3:]) and ending not in _REGIONAL
        if is_language(ending) and not is_pair:
            return ending
    return None


def tokenizer_for(code: str | None, sample: Sequence[str]) -> str:
    """sacreBLEU's name for it. The text decides where the code is unknown or at odds with it."""
    language = _parsed(code)
    script = language.maximize().script if language else None
    if script in _CHINESE_SCRIPTS + _BY_CHARACTER:
        return "zh" if script in _CHINESE_SCRIPTS else "char"
    text = "".join(sample[:: max(1, len(sample) // 500)])[:50_000]
    unspaced = len(_UNSPACED.findall(text))
    if unspaced <= 0.3 * len(_LETTER.findall(text)):
        return "13a"
    return "zh" if len(_HAN.findall(text)) > 0.95 * unspaced else "char"
