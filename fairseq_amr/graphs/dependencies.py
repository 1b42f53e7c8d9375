"""One CoNLL-U sentence to a Levi graph."""

from typing import Any

import conllu
from conllu.exceptions import ParseException

from fairseq_amr.graphs.levi import GraphError, LeviGraph, Placing, check_limits

# Under these names conllu leaves the features as text, and skips the last two columns. They are most of its time.
_FIELDS = ["id", "form", "lemma", "upos", "tag", "features", "head", "deprel"]


def parse_conllu(text: str) -> LeviGraph:
    """The basic tree over syntactic words. Multiword ranges and empty nodes have no head, and no node."""
    words = _words(text)
    dependents: list[list[Any]] = [[] for _ in range(len(words) + 1)]
    for word in words:
        dependents[word["head"]].append(word)
    if len(dependents[0]) != 1:
        raise GraphError("several roots" if dependents[0] else "no root")
    labels: list[str] = []
    edges: list[tuple[int, int]] = []
    token_of, tag_of = {}, {}

    def visit(word: Any, depth: int) -> None:
        here = len(labels)
        labels.append(f'"{word["form"]}"')
        token_of[here], tag_of[here] = word["id"] - 1, _tag(word)
        check_limits(here + 1, depth)
        for dependent in dependents[word["id"]]:
            role_node = len(labels)
            labels.append(f":{dependent['deprel']}")
            edges.extend([(here, role_node), (role_node, role_node + 1)])
            visit(dependent, depth + 1)

    visit(dependents[0][0], 1)
    if len(labels) != 2 * len(words) - 1:
        raise GraphError("the heads form a cycle")
    return LeviGraph(labels, edges, Placing([word["form"] for word in words], token_of, tag_of))


def _tag(word: Any) -> str:
    """The language's own tag if there is one. It is finer than the universal one, which needs its features."""
    return word["tag"] if word["tag"] != "_" else f"{word['upos']} {word['features']}"


def read_tokens(text: str) -> list[Any]:
    try:
        return conllu.parse_token_and_metadata(text, fields=_FIELDS)
    except (ParseException, ValueError) as error:
        raise GraphError(f"not valid CoNLL-U: {str(error)[:80]}") from None


def _words(text: str) -> list[Any]:
    words = [token for token in read_tokens(text) if not isinstance(token["id"], tuple)]
    for position, word in enumerate(words, 1):
        if word["id"] != position:
            raise GraphError("words are not numbered in order from 1")
        if word.get("head") is None or not word.get("deprel") or not 0 <= word["head"] <= len(words):
            raise GraphError(f"a word has no valid head or relation: word {position}")
    return words
