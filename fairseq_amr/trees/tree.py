"""A dependency tree that also spells its sentence exactly."""

import re
from dataclasses import dataclass, replace

from fairseq_amr.graphs.dependencies import parse_conllu, read_tokens
from fairseq_amr.graphs.levi import GraphError

GENERIC_RELATION = "dep"

_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class Word:
    """`text` is the word's share of the sentence, with the spaces before it. `head` counts from 1; the root's is 0.

    `form` is set only inside a contraction that its words do not spell, as in du = de + le. The first of those
    words carries all the text.
    """

    text: str
    head: int
    relation: str
    form: str | None = None


def sentence_of(words: list[Word]) -> str:
    """The first word is given a space like the others, so that it shares their pieces."""
    return "".join(word.text for word in words).removeprefix(" ")


def read_tree(conllu: str, line: str) -> list[Word]:
    parse_conllu(conllu)  # refuses what is not one tree
    tokens = read_tokens(conllu)
    rows = [token for token in tokens if isinstance(token["id"], int)]
    written: list[tuple[str, str | None]] = [(row["form"], None) for row in rows]
    for token in tokens:
        if isinstance(token["id"], tuple) and token["id"][1] == "-":
            first, _, last = token["id"]
            forms = [row["form"] for row in rows[first - 1 : last]]
            if "".join(forms) != token["form"]:
                written[first - 1 : last] = [("" if n else token["form"], form) for n, form in enumerate(forms)]
    line, position, words = f" {line}", 0, []
    for row, (surface, form) in zip(rows, written, strict=True):
        start = position
        if surface:
            position = _SPACE.match(line, position).end()  # type: ignore[union-attr]
            if not line.startswith(surface, position):
                raise GraphError(f"the tree does not match its line: at {surface[:20]!r}")
            position += len(surface)
        words.append(Word(line[start:position], row["head"], "_".join(row["deprel"].split()), form))
    if line[position:].strip():
        raise GraphError(f"the tree does not match its line: it lacks {line[position:].strip()[:20]!r}")
    words[-1] = replace(words[-1], text=words[-1].text + line[position:])
    return words


def flat_tree(line: str) -> list[Word]:
    """Stands in for a missing tree: every word depends on the first."""
    texts = re.findall(r"\s*\S+(?:\s+$)?", f" {line}") or [f" {line}"]
    return [Word(text, 1, GENERIC_RELATION) if n else Word(text, 0, "root") for n, text in enumerate(texts)]


def projective(words: list[Word]) -> tuple[list[Word], int]:
    """Lifts the shortest crossing arc to the head's head until none is left. Also counts the words moved."""
    heads = [0, *(word.head for word in words)]

    def crosses(dependent: int) -> bool:
        low, high = sorted((dependent, heads[dependent]))
        return any(not _descends(inner, heads[dependent], heads) for inner in range(low + 1, high))

    while crossing := [dependent for dependent in range(1, len(heads)) if crosses(dependent)]:
        lifted = min(crossing, key=lambda dependent: abs(dependent - heads[dependent]))
        heads[lifted] = heads[heads[lifted]]
    moved = sum(word.head != head for word, head in zip(words, heads[1:], strict=True))
    return [replace(word, head=head) for word, head in zip(words, heads[1:], strict=True)] if moved else words, moved


def _descends(word: int, ancestor: int, heads: list[int]) -> bool:
    while word not in (ancestor, 0):
        word = heads[word]
    return word == ancestor


def to_conllu(words: list[Word]) -> str:
    """Without the blank line that ends a sentence."""

    def row(number: str, form: str, head: object = "_", relation: str = "_", misc: str = "_") -> str:
        return "\t".join([number, " ".join(form.split()) or "_", "_", "_", "_", "_", str(head), relation, "_", misc])

    starts = [index for index, word in enumerate(words) if not index or word.text.strip()]
    lines = [f"# text = {' '.join(sentence_of(words).split())}"]
    for start, end in zip(starts, [*starts[1:], len(words)], strict=True):
        touches = end < len(words) and not words[end].text[0].isspace() and not words[end - 1].text[-1:].isspace()
        misc = "SpaceAfter=No" if touches else "_"
        if end - start > 1:
            lines.append(row(f"{start + 1}-{end}", words[start].text, misc=misc))
        for number, word in enumerate(words[start:end], start + 1):
            lines.append(
                row(str(number), word.form or word.text, word.head, word.relation, misc if end - start == 1 else "_")
            )
    return "\n".join(lines)
