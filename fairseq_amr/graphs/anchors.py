"""Finds the characters of a sentence that each node of its graph stands for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate

import regex

from fairseq_amr.graphs.levi import SENSE_TAG, LeviGraph, is_literal, is_role, label_text
from fairseq_amr.text.lines import composed
from fairseq_amr.text.words import is_unspaced

Span = tuple[int, int]

_WORD = regex.compile(r"n?['’]t\b|\w+?(?=n['’]t\b)|\d+(?:[.,]\d+)+|\w+")
_TOKEN = re.compile(r"\S+")
_STEM = 3
_MAX_COMPARED = 2000
# English AMR's concepts for words that do not begin like them.
_WORDS_OF = {
    "-": "not n't n’t 't ’t no never without non",
    "amr-unknown": "what who which how why where when",
    "cause": "because since so",
    "contrast": "but however while",
    "possible": "can ca could may might perhaps maybe",
    "obligate": "must",
    "recommend": "should",
    "resemble": "like",
    "i": "me my",
    "we": "us our",
    "he": "him his",
    "she": "her",
    "they": "them their",
    "it": "its",
    "this": "these",
    "that": "those",
    "person": "people someone",
    "man": "men",
    "have": "has had",
    "do": "does did doing done",
    "go": "goes going gone went",
    "say": "said",
    "1": "one",
    "2": "two",
    "3": "three",
    "4": "four",
    "5": "five",
}
_CONCEPT_OF = {word: concept for concept, words in _WORDS_OF.items() for word in words.split()}


def find_anchors(text: str, graph: LeviGraph) -> dict[int, Span]:
    """The span of each node that has one: where the graph's file says, or else where a word matches its label."""
    folded, placing = _folded(text), graph.placing
    spans = _token_spans(folded, placing.tokens) if placing.token_of else []
    anchors: dict[int, Span] = {}
    # Several nodes may be marked with one token. The innermost one, written last, is what the word names.
    for token, node in {token: node for node, token in sorted(placing.token_of.items())}.items():
        if token < len(spans) and (span := spans[token]):
            anchors[node] = span
    if 2 * len(anchors) <= len(graph.labels):
        _match_labels(folded, graph, anchors)
    return anchors


def _folded(text: str) -> str:
    """In lower case, and as long as it was."""
    lower = text.lower()
    return lower if len(lower) == len(text) else "".join(character.lower()[0] for character in text)


def _token_spans(text: str, tokens: Sequence[str]) -> list[Span | None]:
    """By characters other than spaces, so that it does not matter who split the sentence, or how."""
    if not tokens:
        return [found.span() for found in _TOKEN.finditer(text)]
    places = [place for place, character in enumerate(text) if not character.isspace()]
    written = [_folded(composed("".join(token.split()))) for token in tokens]
    ours, theirs = "".join(text.split()), "".join(written)
    ends = list(accumulate(map(len, written)))
    if ours == theirs:
        return [
            (places[end - len(token)], places[end - 1] + 1) if token else None
            for token, end in zip(written, ends, strict=True)
        ]
    place_of: dict[int, int] = {}
    matcher = SequenceMatcher(None, theirs[:_MAX_COMPARED], ours[:_MAX_COMPARED], autojunk=False)
    for kind, start, end, our_start, our_end in matcher.get_opcodes():
        if kind in ("equal", "replace"):
            place_of.update(zip(range(start, end), places[our_start:our_end], strict=False))
    found = [
        [place_of[at] for at in range(end - len(token), end) if at in place_of]
        for token, end in zip(written, ends, strict=True)
    ]
    return [(own[0], own[-1] + 1) if own else None for own in found]


def _match_labels(text: str, graph: LeviGraph, anchors: dict[int, Span]) -> None:
    words = [(found[0], found.span()) for found in _WORD.finditer(text)]
    by_start: dict[str, list[int]] = defaultdict(list)
    for number, (word, _) in enumerate(words):
        for start in {word[:_STEM], _CONCEPT_OF.get(word, word)[:_STEM]}:
            by_start[start].append(number)
    options = []
    for node, label in enumerate(graph.labels):
        if node not in anchors and not is_role(label) and (found := _candidates(_parts(label), text, words, by_start)):
            best = max(found.values())
            options.append((node, best, [span for span, fit in found.items() if fit == best]))
    taken = bytearray(len(text))
    for start, end in anchors.values():
        taken[start:end] = b"\1" * (end - start)
    parent_of = graph.written_parents()
    # Nodes with one best word go first. A repeated word then takes the node whose parent is nearest.
    for node, _, spans in sorted(options, key=lambda option: (len(option[2]) > 1, -option[1])):
        if free := [span for span in spans if not any(taken[span[0] : span[1]])]:
            near = _nearest_relative(node, parent_of, anchors) if len(free) > 1 else 0
            start, end = anchors[node] = min(free, key=lambda span: abs(span[0] - near))
            taken[start:end] = b"\1" * (end - start)


@lru_cache(maxsize=2**16)
def _parts(label: str) -> tuple[str, ...]:
    """The words that a label is made of."""
    text = _folded(composed(label_text(label)))
    if not is_literal(label) and (found := SENSE_TAG.fullmatch(text)):
        text = found[1]
    return (text,) if text in _WORDS_OF else tuple(_WORD.findall(text))


def _candidates(
    parts: tuple[str, ...], text: str, words: list[tuple[str, Span]], by_start: dict[str, list[int]]
) -> dict[Span, float]:
    """Spans, and how well each fits."""
    if not parts:
        return {}
    if not parts[0].isascii() and is_unspaced(parts[0]):
        return {found.span(): 1 + len(found[0]) for found in re.finditer(re.escape(parts[0]), text)}
    found = {}
    for number in by_start.get(parts[0][:_STEM], ()):
        word, (start, end) = words[number]
        if fit := max(_fit(parts[0], word), _fit("".join(parts), word)):
            for part, (following, span) in zip(parts[1:], words[number + 1 : number + len(parts)], strict=False):
                if part != following:
                    break
                end, fit = span[1], fit + 1
            found[start, end] = fit
    return found


@lru_cache(maxsize=2**16)
def _fit(part: str, word: str) -> float:
    if word == part:
        return 2
    if _CONCEPT_OF.get(word) == part:
        return 1
    shared = next(
        (at for at, pair in enumerate(zip(part, word, strict=False)) if pair[0] != pair[1]), min(len(part), len(word))
    )
    if shared >= _STEM and shared >= len(part) - 2 and not part.isdigit():
        return shared / max(len(part), len(word))
    return 0.2 * (shared > _STEM and not part.isdigit())


def _nearest_relative(node: int, parent_of: dict[int, int], anchors: dict[int, Span]) -> int:
    """Where its closest anchored ancestor starts, or else the node that is written next."""
    ancestor = node
    while ancestor in parent_of:
        if (ancestor := parent_of[ancestor]) in anchors:
            return anchors[ancestor][0]
    return anchors[min(later)][0] if (later := [other for other in anchors if other > node]) else 0
