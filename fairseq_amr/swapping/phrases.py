"""The phrases of a corpus whose translations are known, sorted into kinds that can take each other's place."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import regex

from fairseq_amr.data.spelling import Spelling
from fairseq_amr.data.vocabulary import END
from fairseq_amr.swapping.links import Link, find_links
from fairseq_amr.swapping.subtrees import AnchoredGraph, spliced
from fairseq_amr.text.words import is_unspaced

_MOST_PIECES = 16
_MOST_WORDS_WITHOUT_GRAPH = 4
_FEWEST_OF_A_KIND = 5
_MARK, _PUNCTUATION = regex.compile(r"\p{M}"), regex.compile(r"\p{P}")


class Pair(NamedTuple):
    """Both sides end in `END`."""

    source: list[int]
    target: list[int]
    graph: AnchoredGraph | None = None


class Phrase(NamedTuple):
    pair: Pair
    source: range
    target: range
    nodes: range


class PhraseBook:
    """With a graph, a phrase is a subtree, and its kind is its role and its head's tag.

    Without one, it is a few words, and its kind is the source piece before it and the target piece after it.
    """

    def __init__(self, pairs: Sequence[Pair], source: Spelling, target: Spelling) -> None:
        sides = WordEdges(source), WordEdges(target)
        links = find_links([pair.source[:-1] for pair in pairs], [pair.target[:-1] for pair in pairs])
        found = [list(_phrases(pair, own, *sides)) for pair, own in zip(pairs, links, strict=True)]
        distinct: dict[Hashable, dict[tuple[int, ...], Phrase]] = defaultdict(dict)
        for phrase, kind in (each for own in found for each in own):
            distinct[kind][tuple(phrase.pair.source[phrase.source.start : phrase.source.stop])] = phrase
        donors = {kind: list(own.values()) for kind, own in distinct.items() if len(own) >= _FEWEST_OF_A_KIND}
        self._choices = [[(phrase, donors[kind]) for phrase, kind in own if kind in donors] for own in found]

    @property
    def swappable(self) -> int:
        return sum(map(bool, self._choices))

    def swapped(self, index: int, first_draw: float, second_draw: float) -> Pair | None:
        """The draws, from 0 to 1, choose the phrase and what replaces it."""
        if not (choices := self._choices[index]):
            return None
        old, donors = choices[int(first_draw * len(choices))]
        new = donors[int(second_draw * len(donors))]
        graph, donor = old.pair.graph, new.pair.graph
        return Pair(
            spliced(old.pair.source, old.source, new.pair.source, new.source),
            spliced(old.pair.target, old.target, new.pair.target, new.target),
            graph.swapped(old.nodes, old.source, donor, new.nodes, new.source) if graph and donor else None,
        )


class WordEdges:
    """Of one language."""

    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling
        self._can_cut = cache(self._can_cut_between)

    def cuts(self, tokens: list[int]) -> list[int]:
        """The places where a phrase may start and end."""
        return [0, *(place for place, two in enumerate(pairwise(tokens), 1) if self._can_cut(*two))]

    def look(self, token: int) -> tuple[bool, bool]:
        """A phrase must start as the one that it replaces does: with a space or not, and with a capital or not."""
        text = self._spelling.text([token])
        return text[:1] == " ", text.lstrip()[:1].isupper()

    def _can_cut_between(self, previous: int, token: int) -> bool:
        text = self._spelling.text([token])
        if token == END or text[:1] == " ":
            return True
        if text.isascii() or self._spelling.of[previous][-1:] == b" ":
            return self._spelling.starts_word(previous, token)
        # Without spaces, any piece may start a word, unless it is part of a character or a mark on one.
        return not _MARK.match(text) and (is_unspaced(text) or bool(_PUNCTUATION.match(text)))


def _phrases(pair: Pair, links: list[Link], source: WordEdges, target: WordEdges) -> Iterator[tuple[Phrase, Hashable]]:
    cuts, target_cuts = source.cuts(pair.source), target.cuts(pair.target)
    for nodes, pieces, kind in pair.graph.subtrees() if pair.graph else _runs_of_words(cuts):
        is_whole_words = pieces.start in cuts and pieces.stop in cuts
        if is_whole_words and len(pieces) <= _MOST_PIECES and (place := _translation(pieces, links, target_cuts)):
            context = kind or (pair.source[pieces.start - 1], pair.target[place.stop])
            looks = source.look(pair.source[pieces.start]), target.look(pair.target[place.start])
            yield Phrase(pair, pieces, place, nodes), (context, looks)


def _runs_of_words(cuts: list[int]) -> Iterator[tuple[range, range, Hashable]]:
    for first, start in enumerate(cuts):
        for stop in cuts[first + 1 : first + 1 + _MOST_WORDS_WITHOUT_GRAPH]:
            if stop - start < cuts[-1] - 1:
                yield range(0), range(start, stop), None


def _translation(pieces: range, links: list[Link], cuts: list[int]) -> range | None:
    """The whole words that these pieces are linked to, if no other piece is linked to them."""
    own = [there for here, there in links if here in pieces]
    if 3 * len(own) < len(pieces):
        return None
    first, last = min(own), max(own)
    place = range(max(cut for cut in cuts if cut <= first), min(cut for cut in cuts if cut > last))
    is_shared = any(there in place and here not in pieces for here, there in links)
    return None if is_shared or len(place) > 2 * len(pieces) + 2 else place
