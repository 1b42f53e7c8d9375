"""Lets a search emit only well-formed trees, complete by its length limit. All rows move in one table lookup."""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

import torch
from torch import Tensor

from fairseq_amr.data.vocabulary import END, SPECIAL_SYMBOLS
from fairseq_amr.text.pieces import SPACE_MARK, decode_byte_pieces
from fairseq_amr.trees.notation import CLOSE, FORM, LABEL

# A label and one piece.
SHORTEST_TREE = 2


class Kind(IntEnum):
    PIECE = 0
    SPACE = 1  # a piece that cannot make a word alone
    TOP = 2
    LEAF = 3
    OPEN = 4
    CLOSE = 5
    FORM = 6
    END = 7
    OTHER = 8


class State(IntEnum):
    START = 0
    NEEDS_TEXT = 1
    IN_TEXT = 2
    NEEDS_FORM = 3
    IN_FORM = 4
    CLOSED = 5


_AFTER_A_WORD = {
    Kind.LEAF: State.NEEDS_TEXT,
    Kind.OPEN: State.NEEDS_TEXT,
    Kind.CLOSE: State.CLOSED,
    Kind.END: State.CLOSED,
}
_GRAMMAR = {
    State.START: {Kind.TOP: State.NEEDS_TEXT},
    State.NEEDS_TEXT: {Kind.PIECE: State.IN_TEXT, Kind.SPACE: State.NEEDS_TEXT, Kind.FORM: State.NEEDS_FORM},
    State.IN_TEXT: {Kind.PIECE: State.IN_TEXT, Kind.SPACE: State.IN_TEXT, Kind.FORM: State.NEEDS_FORM, **_AFTER_A_WORD},
    State.NEEDS_FORM: {Kind.PIECE: State.IN_FORM, Kind.SPACE: State.NEEDS_FORM},
    State.IN_FORM: {Kind.PIECE: State.IN_FORM, Kind.SPACE: State.IN_FORM, **_AFTER_A_WORD},
    State.CLOSED: _AFTER_A_WORD,
}
# Tokens that must be left to enter a state, this one included. After a close there is room for one more word,
# so that --min-len cannot strand a hypothesis.
_ROOM = {State.NEEDS_TEXT: 2, State.NEEDS_FORM: 2, State.IN_TEXT: 1, State.IN_FORM: 1, State.CLOSED: 3}
_MOST_ROOM = max(_ROOM.values())


@dataclass(frozen=True)
class TreeTables:
    kinds: Tensor  # [V]
    unusual: Tensor  # the tokens that are not plain pieces
    following: Tensor  # [state, kind]
    nesting: Tensor  # [kind]
    bias: Tensor  # [state, nested, room, 1 + unusual]: for plain pieces, then for each unusual token


@lru_cache(maxsize=4)
def tree_tables(symbols: tuple[str, ...], device: torch.device) -> TreeTables:
    kinds = torch.tensor([_kind(number, symbol) for number, symbol in enumerate(symbols)])
    # Only rows that the search has given up on make a move that the grammar lacks.
    following = torch.full((len(State), len(Kind)), State.IN_TEXT)
    bias = torch.full((len(State), 2, _MOST_ROOM + 1, len(Kind)), -torch.inf)
    for state, moves in _GRAMMAR.items():
        for kind, after in moves.items():
            following[state, kind] = State.IN_TEXT if kind == Kind.END else after
            bias[state, int(kind == Kind.CLOSE) :, 0 if kind == Kind.END else _ROOM[after] :, kind] = 0
    nesting = torch.tensor([(kind == Kind.OPEN) - (kind == Kind.CLOSE) for kind in Kind])
    unusual = kinds.nonzero()[:, 0]
    bias = bias[..., [Kind.PIECE, *kinds[unusual].tolist()]]
    return TreeTables(*(table.to(device) for table in (kinds, unusual, following, nesting, bias)))


def _kind(number: int, symbol: str) -> Kind:
    if number < len(SPECIAL_SYMBOLS):
        return Kind.END if number == END else Kind.OTHER
    if label := LABEL.fullmatch(symbol):
        return Kind.TOP if label[1] == "T" else Kind.OPEN if label[3] else Kind.LEAF
    if symbol in (CLOSE, FORM):
        return Kind.CLOSE if symbol == CLOSE else Kind.FORM
    return Kind.PIECE if decode_byte_pieces(symbol).replace(SPACE_MARK, "").strip() else Kind.SPACE


class TreeConstraint:
    def __init__(self, tables: TreeTables, limits: Tensor) -> None:
        self._tables = tables
        # For each row: its state, how many words are open below the top one, and its length limit.
        self._rows = torch.stack([torch.full_like(limits, State.START), torch.zeros_like(limits), limits], 1)

    def acts_at(self, step: int) -> bool:
        return True

    def restrict(self, log_probs: Tensor, newest: Tensor, step: int) -> None:
        tables = self._tables
        state, depth, limit = self._rows.unbind(1)
        if step:
            kind = tables.kinds[newest]
            state.copy_(tables.following[state, kind])
            depth += tables.nesting[kind]
        bias = tables.bias[state, depth.clamp(0, 1), (limit - step).clamp_(0, _MOST_ROOM)]
        unusual = log_probs.index_select(1, tables.unusual).add_(bias[:, 1:])
        # Most rows may go on with any plain piece, so only the others are written to.
        log_probs.index_fill_(0, bias[:, 0].nonzero()[:, 0], -torch.inf)
        log_probs.index_copy_(1, tables.unusual, unusual)

    def reorder(self, parents: Tensor) -> None:
        self._rows = self._rows[parents]
