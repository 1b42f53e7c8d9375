"""Trees as token sequences, in depth-first pre-order.

A word is a label, then its pieces, then its dependents. `<L:det>` and `<R:obj>` put it to the left or right of its
head, and `<T:root>` at the top. A label ending in `(>` opens a word with dependents, which `<close>` ends. The end of
the sequence closes all that is still open.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from fairseq_amr.text.codec import Codec
from fairseq_amr.text.subwords import Subwords
from fairseq_amr.trees.tree import GENERIC_RELATION, Word, sentence_of

CLOSE = "<close>"
FORM = "<form>"
# SentencePiece never joins letters with punctuation, so no piece of text looks like one of these.
LABEL = re.compile(r"<([LRT]):(\S+?)(\(?)>")


def tree_symbols(relations: Iterable[str], root_relations: Iterable[str]) -> list[str]:
    labels = sorted({GENERIC_RELATION, *relations})
    symbols = [CLOSE, FORM, *(f"<T:{relation}>" for relation in sorted({"root", *root_relations}))]
    return symbols + [f"<{side}:{relation}{opens}>" for relation in labels for side in "LR" for opens in ("", "(")]


def generic_symbol(symbol: str) -> str:
    """What stands in for a label that the dictionary lacks."""
    return LABEL.sub(lambda label: f"<{label[1]}:{'root' if label[1] == 'T' else GENERIC_RELATION}{label[3]}>", symbol)


def linearize(words: list[Word], subwords: Subwords) -> list[str]:
    """`words` must be projective."""
    dependents: list[list[int]] = [[] for _ in range(len(words) + 1)]
    for number, word in enumerate(words, 1):
        dependents[word.head].append(number)
    tokens: list[str] = []

    def visit(number: int) -> None:
        word = words[number - 1]
        opens = bool(word.head and dependents[number])
        side = "T" if not word.head else "L" if number < word.head else "R"
        tokens.extend([f"<{side}:{word.relation}{'(' * opens}>", *subwords.split_fragment(word.text)])
        if word.form is not None:
            tokens.extend([FORM, *subwords.split(word.form)])
        for dependent in dependents[number]:
            visit(dependent)
        tokens.extend([CLOSE] * opens)

    visit(dependents[0][0])
    while tokens[-1] == CLOSE:
        tokens.pop()
    return tokens


@dataclass(eq=False)
class _Node:
    relation: str
    head: _Node | None
    parts: list[list[str]] = field(default_factory=lambda: [[]])  # the text's pieces, then perhaps the form's
    sides: dict[str, list[_Node]] = field(default_factory=lambda: {"L": [], "R": []})


def is_tree(tokens: list[str]) -> bool:
    return bool(tokens) and tokens[0].startswith("<T:")


def delinearize(tokens: list[str], subwords: Subwords) -> list[Word]:
    root = latest = open_node = _Node(tokens[0][len("<T:") : -1], None)
    for token in tokens[1:]:
        if token == CLOSE:
            open_node = open_node.head or root
        elif token == FORM:
            latest.parts.append([])
        elif (label := LABEL.fullmatch(token)) and label[1] != "T":
            latest = _Node(label[2], open_node)
            open_node.sides[label[1]].append(latest)
            open_node = latest if label[3] else open_node
        else:
            latest.parts[-1].append(token)
    # With a stack, since a model may nest deeper than Python recurses.
    numbers: dict[_Node | None, int] = {None: 0}
    pending = [(root, False)]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            numbers[node] = len(numbers)
        else:
            left, right = ([(child, False) for child in node.sides[side]] for side in "LR")
            pending += reversed([*left, (node, True), *right])
    return [
        Word(
            subwords.join_fragment(node.parts[0]),
            numbers[node.head],
            node.relation,
            subwords.join(node.parts[1]) if len(node.parts) > 1 else None,
        )
        for node in numbers
        if node
    ]


class TreeCodec(Codec):
    """The tree's own words take the place of Moses on the target side."""

    def join(self, pieces: list[str]) -> str:
        return sentence_of(self.tree(pieces)) if is_tree(pieces) else super().join(pieces)

    def detokenize(self, line: str) -> str:
        return line.replace("\n", " ")

    def tree(self, pieces: list[str]) -> list[Word]:
        assert self.subwords
        return delinearize(pieces, self.subwords)
