"""Multi-head attention."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Attention(nn.Module):
    """Every attention of the Transformer comes here. Whatever else shapes it arrives as `bias`."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        """Eq. 2 for [B, H, L, d] blocks. `bias` is [B, H, masks, L, S]; each mask adds L rows to the result."""
        scores = torch.add(bias.to(query.dtype), (query @ key.mT)[:, :, None], alpha=query.size(-1) ** -0.5)
        return self.dropout(scores.softmax(-1)).flatten(2, 3) @ value

    def over_rows(
        self, query: Tensor, table: Tensor, index: Tensor, lengths: Tensor, bias: Tensor, alike: int = 1
    ) -> Tensor:
        """One step of a search, in which row `r` sees the keys and values `table[index[r, :lengths[r]]]`.

        `table` is [N, 2D], the queries are the first D columns of `query`, and `bias` is [positions, H].
        Each run of `alike` rows sees the same keys, as a sentence's beams see its source.
        """
        runs, width, heads = len(query) // alike, table.size(1) // 2, bias.size(1)
        key, value = (
            table[index[::alike]].to(query.dtype).view(runs, -1, 2, heads, width // heads).permute(2, 0, 3, 1, 4)
        )
        seen = torch.arange(index.size(1), device=index.device) < lengths[::alike, None]
        masked = torch.where(seen[:, None], bias.T.to(query.dtype), -torch.inf).contiguous()
        queries = query[:, :width].reshape(runs, alike, heads, -1).transpose(1, 2)
        return self(queries, key, value, masked[:, :, None, None]).transpose(1, 2).reshape(-1, width)


# Applies an attention to projected positions, each seeing what it may, and gives their heads' contexts, joined.
Attend = Callable[[Attention, Tensor], Tensor]


class SelfAttention(nn.Module):
    """Eq. 1 and 3, or Eq. 6 when several subgraphs each give a context. `inner` is the width of all heads together."""

    def __init__(self, width: int, inner: int, dropout: float, subgraphs: int = 1) -> None:
        super().__init__()
        self.query_key_value = projection(width, 3 * inner)
        self.attention = Attention(dropout)
        self.output = projection(subgraphs * inner, width)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        return self.output(attend(self.attention, self.query_key_value(x)))


class CrossAttention(nn.Module):
    """Attention to another sequence. The caller applies `key_value` to it, once however often it is read."""

    def __init__(self, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.query = projection(width, inner)
        self.key_value = projection(width, 2 * inner)
        self.attention = Attention(dropout)
        self.output = projection(inner, width)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        return self.output(attend(self.attention, self.query(x)))


def projection(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
