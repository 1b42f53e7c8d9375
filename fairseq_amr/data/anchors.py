"""Which node each piece of a source sentence belongs to.

A sentence's anchors are two numbers for each piece, its end included: its node counted from 1, and that node's tag.
Both are 0 where there is none.
"""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise

from fairseq_amr.data.spelling import Spelling
from fairseq_amr.data.vocabulary import END
from fairseq_amr.graphs.anchors import find_anchors
from fairseq_amr.graphs.levi import MAX_NODES, LeviGraph
from fairseq_amr.text.subwords import Subwords

# Tags are hashed into this many rows, so that they need no dictionary.
TAGS = 1024


class Anchoring:
    """Works on the text that a dictionary's symbols spell, so it serves any tokenizer and subword model."""

    def __init__(self, symbols: Sequence[str], subwords: Subwords | None) -> None:
        self.spelling = Spelling(symbols, subwords)

    def anchors(self, tokens: Sequence[int], graph: LeviGraph | None) -> list[int]:
        if graph is None:
            return [0, 0] * len(tokens)
        text = self.spelling.text(tokens)
        owner = [0] * (len(text) + 1)
        for node, (start, end) in find_anchors(text, graph).items():
            owner[start:end] = [node + 1] * (end - start)
        tags, node = graph.placing.tag_of, 0
        row: list[int] = []
        for token, (start, end) in zip(
            tokens, pairwise(accumulate((self.spelling.widths[each] for each in tokens), initial=0)), strict=True
        ):
            if end > start or token == END:
                # A piece that is only a space belongs to the word after it.
                last = end + (self.spelling.of[token] == b" ")
                node = next(filter(None, owner[start:last]), 0)
            row += node, _tag_row(tags[node - 1]) if node - 1 in tags else 0
        return row

    def chain(self, tokens: Sequence[int]) -> tuple[list[int], list[int]]:
        """The control's sidecar row and anchors: the sentence's words, each hung from the one before by one role."""
        words: list[list[int]] = []
        anchors: list[int] = []
        previous = END
        for token in tokens[:-1]:
            if not words or (2 * len(words) < MAX_NODES and self.spelling.starts_word(previous, token)):
                words.append([])
            words[-1].append(token)
            anchors += 2 * len(words) - 1, 0
            previous = token
        role = len(self.spelling.of)  # the graph dictionary's first symbol, which is also the placeholder
        labels = [piece for word in words for piece in (role, END, *word, END)][2:] or [role, END]
        nodes = max(2 * len(words) - 1, 1)
        return [nodes, nodes - 1, *chain.from_iterable(pairwise(range(nodes))), *labels], [*anchors, 0, 0]


@lru_cache(maxsize=4096)
def _tag_row(tag: str) -> int:
    return 1 + zlib.crc32(tag.encode()) % (TAGS - 1)
