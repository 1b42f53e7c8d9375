"""One AMR, in PENMAN or in the variable-free one-line form, to a Levi graph."""

import logging
import re
from typing import Any

import penman

from fairseq_amr.graphs.levi import MAX_DEPTH, GraphError, LeviGraph, Placing, check_limits

# What penman only warns of is a failed graph here, and is reported with its line.
logging.getLogger("penman").setLevel(logging.ERROR)

VARIABLE = re.compile(r"\(\s*\w+\s*/")

_ALIGNMENT_MARK = re.compile(r"~(?:[a-z]\.?)?([0-9]+)(?:,[0-9]+)*$")
_ESCAPE = re.compile(r"\\(.)")
_LINEARIZED_TOKEN = re.compile(r'"[^"]*"(?=[\s)]|$)|[()]|[^\s()]+')
# SPRING and AMRBART write variables as pointers and strings between tags, inside marks for the start and the end.
_POINTER = re.compile(r"<pointer:(\d+)>")
_LITERAL = re.compile(r"<lit>\s*(.*?)\s*</lit>")
_SEQUENCE_MARK = re.compile(r"</?(?:s|AMR|pad)>")
_MODEL_TOKEN = re.compile(r"Ġ|▁|<[\w/:]+>|/$")
_ANONYMIZED = re.compile(r'\S+_\d+|".*"')
_FAILURE_CONCEPTS = (["amr-empty"], ["emptygraph"])
# What SPRING and AMRBART write for a sentence that they cannot parse, from either of its two nodes.
_FALLBACKS = (
    ("d2", [("/", "dog"), (":ARG0-of", ("b1", [("/", "bark-01")]))]),
    ("b1", [("/", "bark-01"), (":ARG0", ("d2", [("/", "dog")]))]),
)
_END = "end-of-record"


def parse_penman(text: str) -> LeviGraph:
    if text.strip() == "None":
        raise GraphError("the parser gave None")
    # penman stops silently at a stray token. A graph put after the record shows whether it read it all.
    lines = [*text.split("\n"), f"({_END})"]
    try:
        trees = list(penman.iterparse(lines))
    except penman.DecodeError as error:
        if error.lineno == len(lines):
            raise GraphError("a bracket is not closed") from None
        found = (error.text or "")[error.offset or 0 :][:20]
        raise GraphError(f"not valid PENMAN: unexpected {found!r}") from None
    except RecursionError:
        raise GraphError(f"more than {MAX_DEPTH} levels") from None
    if not trees or trees[0].node[0] == _END:
        raise GraphError("not a graph: it does not start with '('")
    if len(trees) != 2 or trees[1].node[0] != _END:
        raise GraphError("text is left over after the graph")
    if trees[0].node in _FALLBACKS:
        raise GraphError("the parser gave its fallback graph, of a barking dog")
    return _levi_graph(trees[0].node)


def parse_linearized(text: str) -> LeviGraph:
    """`want :arg0 boy :arg1 ( go :arg0 boy )`: without variables, each mention is its own node."""
    if VARIABLE.match(text):
        return parse_penman(text)
    if "<" in text:
        text = _LITERAL.sub(lambda found: f'"{found[1]}"', _SEQUENCE_MARK.sub(" ", text)).strip()
        if _POINTER.search(text):
            return parse_penman(_POINTER.sub(r"p\1", re.sub(rf"\(\s*{_POINTER.pattern}", r"(p\1 / ", text)))
    tokens = _LINEARIZED_TOKEN.findall(text)
    _refuse_other_text(tokens)
    if tokens[:1] != ["("]:
        tokens = ["(", *tokens, ")"]
    written: list[str] = []
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if token in ("(", ")") or _is_linearized_role(token):
            written.append(token)
            continue
        concept = '"' + token.strip('"').replace("\\", "\\\\").replace('"', '\\"') + '"'
        if previous == "(":
            written.append(f"v / {concept}")
        else:
            # Anonymized entities follow their concept with no role between.
            role = "" if _is_linearized_role(previous) else ":anon "
            written.append(role + (concept if token.startswith('"') else f"(v / {concept})"))
    return parse_penman(" ".join(written))


def _refuse_other_text(tokens: list[str]) -> None:
    """Without variables, nearly any line could be read as a graph."""
    if tokens == ["None"]:
        raise GraphError("the parser gave None")
    if not tokens or tokens[0][0] in "{[":
        raise GraphError("not a graph: it looks like JSON" if tokens else "an empty line")
    for token in tokens:
        if token[0] != '"' and _MODEL_TOKEN.match(token):
            raise GraphError(f"not a graph: {token[:20]!r} is a parser's raw token")
    words = [token for token in tokens if token not in ("(", ")")]
    if not any(map(_is_linearized_role, words)) and not all(map(_ANONYMIZED.fullmatch, words[1:])):
        raise GraphError("not a graph: several words and no role")


def _is_linearized_role(token: str) -> bool:
    return token.startswith(":") and token[1:2].isalpha()


def _levi_graph(root: Any) -> LeviGraph:
    declared: set[str] = set()
    _collect_variables(root, declared)
    labels: list[str] = []
    edges: list[tuple[int, int]] = []
    node_of: dict[str, int] = {}
    token_of: dict[int, int] = {}
    waiting: dict[str, list[int]] = {}  # roles that point at a variable declared further on

    def add(label: str, written: str) -> None:
        if "~" in written and (mark := _ALIGNMENT_MARK.search(written)):
            token_of[len(labels)] = int(mark[1][:9])
        labels.append(label)

    def visit(node: Any, depth: int) -> None:
        variable, branches = node
        if not branches or branches[0][0] != "/" or branches[0][1] is None:
            raise GraphError("a node has no concept")
        here = node_of[variable] = len(labels)
        add(_concept(branches[0][1]), branches[0][1])
        check_limits(here + 1, depth)
        if waiting:
            edges.extend((role_node, here) for role_node in waiting.pop(variable, ()))
        for role, written in branches[1:]:
            if written is None:
                raise GraphError(f"a role has no target: {role[:20]}")
            role = _unmarked(role)
            if role == ":wiki":
                continue
            role_node = len(labels)
            labels.append(role)
            edges.append((here, role_node))
            if not isinstance(written, str):
                edges.append((role_node, role_node + 1))
                visit(written, depth + 1)
            elif (target := _unmarked(written)) in node_of:
                edges.append((role_node, node_of[target]))
            elif target in declared:
                waiting.setdefault(target, []).append(role_node)
            else:
                edges.append((role_node, role_node + 1))
                add(_ESCAPE.sub(r"\1", target) if target[0] == '"' else target, written)

    visit(root, 1)
    check_limits(len(labels), 1)
    if labels in _FAILURE_CONCEPTS:
        raise GraphError(f"the parser gave {labels[0]}")
    return LeviGraph(labels, edges, Placing((), token_of, {}))


def _collect_variables(node: Any, declared: set[str]) -> None:
    declared.add(node[0])
    for _, target in node[1]:
        if type(target) is tuple:
            _collect_variables(target, declared)


def _unmarked(token: str) -> str:
    return _ALIGNMENT_MARK.sub("", token) if "~" in token else token


def _concept(token: str) -> str:
    """A quoted concept is the same concept, unless it would then read as a role or a literal."""
    token = _unmarked(token)
    if token[0] != '"':
        return token
    bare = _ESCAPE.sub(r"\1", token[1:-1])
    if not bare:
        raise GraphError("a node has no concept")
    return f'"{bare}"' if bare[0] in ':"' else bare
