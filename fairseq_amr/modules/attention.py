"""Multi-head attention over packed sequences."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fairseq_amr.data.indexed import Integers
from fairseq_amr.modules.linear import Linear, suits_onednn, widened
from fairseq_amr.modules.packing import HeadLayout, Packed

# Takes projected positions and gives their heads' contexts, joined.
Attend = Callable[[Tensor], Tensor]

# What one more group costs in kernel launches, counted in attention scores.
_CPU_GROUP_COST = 6_000
_GPU_GROUP_COST = 1_000_000
# Beyond this many scores a sequence, keeping them for the backward pass takes too much memory.
_MAX_EXPLICIT_SCORES = 320 * 320
_WORTH_COMPILING = 30_000_000


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout: float = 0.0) -> Tensor:
    """Eq. 2 for [B, H, L, d] blocks. `bias` is [B, H, masks, L, S]; each mask adds L rows to the result."""
    masks = bias.size(2)
    if query.is_cpu and query.size(2) * key.size(2) <= _MAX_EXPLICIT_SCORES:
        # The fused CPU kernel is several times slower than this on sentences.
        # Half-precision products are compiled for each new shape, which only large ones repay.
        large = query.dtype == torch.bfloat16 and suits_onednn(query) and query.numel() * key.size(2) > _WORTH_COMPILING
        dtype = query.dtype if large else torch.promote_types(query.dtype, torch.float32)
        q, k, v = query.to(dtype), key.to(dtype), value.to(dtype)
        scores = torch.add(bias.to(dtype), (q @ k.mT)[:, :, None], alpha=query.size(-1) ** -0.5)
        weights = scores.softmax(-1).flatten(2, 3)
        return ((nn.functional.dropout(weights, dropout) if dropout else weights) @ v).to(query.dtype)
    query = query.repeat(1, 1, masks, 1) if masks > 1 else query
    return fused_attention(query, key, value, bias.flatten(2, 3), dropout)


def fused_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout: float = 0.0) -> Tensor:
    """Never by cuDNN, which compiles for each new shape: nearly every batch and every step of a search has one."""
    factors = widened(query), widened(key), widened(value), widened(bias)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return nn.functional.scaled_dot_product_attention(*factors, dropout).to(query.dtype)


def bias_from(allowed: NDArray[np.bool_], like: Tensor) -> Tensor:
    """0 where attention is allowed and minus infinity elsewhere."""
    bias = np.where(allowed, np.float32(0), np.float32(-np.inf))
    return torch.from_numpy(bias).to(like.device, like.dtype)


def group_by_size(queries: Integers, keys: Integers, group_cost: int) -> list[Integers]:
    """Sequences that can be padded together, so that one huge graph does not pad the whole batch."""

    def split(members: Integers) -> list[Integers]:
        def padded_scores(ordered: Integers) -> Integers:
            widest = np.maximum.accumulate(queries[ordered]) * np.maximum.accumulate(keys[ordered])
            return widest * np.arange(1, len(ordered) + 1)

        head, tail = padded_scores(members), padded_scores(members[::-1])[::-1]
        costs = head[:-1] + tail[1:]
        if not len(costs) or head[-1] - costs.min() < group_cost:
            return [members]
        cut = int(costs.argmin()) + 1
        return split(members[:cut]) + split(members[cut:])

    return split(np.argsort(queries * keys, kind="stable"))


class AttentionPlan:
    """Who may attend to whom in one batch. It is made once, and serves every layer of a stack."""

    def __init__(self, queries: Packed, keys: Packed, heads: int, dropout: float = 0.0, causal: bool = False) -> None:
        device = queries.values.device
        self.dropout = dropout
        group_cost = _CPU_GROUP_COST if device.type == "cpu" else _GPU_GROUP_COST
        self.groups = group_by_size(queries.lengths, keys.lengths, group_cost)
        self.queries = HeadLayout(queries.lengths, self.groups, heads, device)
        self.keys = self.queries if keys is queries else HeadLayout(keys.lengths, self.groups, heads, device)
        # Padding comes last, so a causal mask hides it already.
        allowed = [np.tri(real.shape[1], dtype=bool)[None] if causal else real[:, None] for real in self.keys.real]
        self.biases = [bias_from(mask[:, None, None], queries.values) for mask in allowed]

    def add_distance_bias(self, distance_bias: Callable[[Tensor], Tensor]) -> None:
        """For self-attention."""
        for number, bias in enumerate(self.biases):
            positions = torch.arange(bias.size(-1), device=bias.device)
            by_head = distance_bias(positions - positions[:, None]).permute(2, 0, 1).to(bias.dtype).contiguous()
            self.biases[number] = bias + by_head[:, None]

    def within(self, projected: Tensor) -> Tensor:
        """Self-attention, from [T, 3D] queries, keys and values."""
        blocks = zip(self.queries.spread(projected, 3), self.biases, strict=True)
        return self.queries.collect([attend(q, k, v, bias, self.dropout) for (q, k, v), bias in blocks])

    def across(self, keys_and_values: Tensor, query: Tensor) -> Tensor:
        blocks = zip(self.queries.spread(query, 1), self.keys.spread(keys_and_values, 2), self.biases, strict=True)
        return self.queries.collect([attend(q, k, v, bias, self.dropout) for (q,), (k, v), bias in blocks])


class SelfAttention(nn.Module):
    """Eq. 1 to 3, or Eq. 6 when several subgraphs each give a context."""

    def __init__(self, width: int, subgraphs: int = 1) -> None:
        super().__init__()
        self.query_key_value = Linear(width, 3 * width, xavier=True)
        self.output = Linear(subgraphs * width, width, xavier=True)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        return self.output(attend(self.query_key_value(x)))


class CrossAttention(nn.Module):
    """Attention to another sequence. The caller applies `key_value` to it, once however often it is read."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = Linear(width, width, xavier=True)
        self.key_value = Linear(width, 2 * width, xavier=True)
        self.output = Linear(width, width, xavier=True)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        return self.output(attend(self.query(x)))
