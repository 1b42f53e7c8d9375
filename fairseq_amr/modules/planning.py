"""Who may attend to whom in a packed batch."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fairseq_amr.data.indexed import Integers
from fairseq_amr.modules.attention import Attention
from fairseq_amr.modules.packing import HeadLayout, Packed
from fairseq_amr.modules.transfer import sent_to


class Planner(nn.Module):
    """Sorts a batch's sequences into groups of like size, and pads each group by itself."""

    layout = HeadLayout

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, queries: Packed, keys: Packed, causal: bool = False) -> AttentionPlan:
        device = queries.values.device
        groups = group_by_size(queries.lengths, keys.lengths, self.group_cost(device))
        asking = self.layout(queries.lengths, groups, self.heads, device)
        asked = asking if keys is queries else self.layout(keys.lengths, groups, self.heads, device)
        # Padding comes last, so a causal mask hides it already.
        allowed = [np.tri(real.shape[1], dtype=bool)[None] if causal else real[:, None] for real in asked.real]
        return AttentionPlan(groups, asking, asked, [bias_from(mask[:, None, None], keys.values) for mask in allowed])

    def group_cost(self, device: torch.device) -> int:
        """How many padded attention scores one more group must save."""
        return 1_000_000


class AttentionPlan:
    """It is made once, and serves every layer of a stack. Each group of sequences has a bias, as `Attention` takes."""

    def __init__(self, groups: list[Integers], queries: HeadLayout, keys: HeadLayout, biases: list[Tensor]) -> None:
        self.groups, self.queries, self.keys, self.biases = groups, queries, keys, biases

    def biased(self, extra: Iterable[Tensor]) -> AttentionPlan:
        """With a [B, H, L, S] or [H, L, S] tensor added to the scores of each group."""
        biases = [own + more.to(own.dtype).unsqueeze(-3) for own, more in zip(self.biases, extra, strict=True)]
        return AttentionPlan(self.groups, self.queries, self.keys, biases)

    def biased_by_distance(self, distance_bias: Callable[[Tensor], Tensor] | None) -> AttentionPlan:
        if distance_bias is None:
            return self
        positions = (torch.arange(bias.size(-1), device=bias.device) for bias in self.biases)
        return self.biased(distance_bias(at - at[:, None]).permute(2, 0, 1).contiguous() for at in positions)

    def within(self, attention: Attention, projected: Tensor) -> Tensor:
        """Self-attention, from [T, 3D] queries, keys and values."""
        blocks = zip(self.queries.spread(projected, 3), self.biases, strict=True)
        return self.queries.collect([attention(q, k, v, bias) for (q, k, v), bias in blocks])

    def across(self, keys_and_values: Tensor, attention: Attention, query: Tensor) -> Tensor:
        blocks = zip(self.queries.spread(query, 1), self.keys.spread(keys_and_values, 2), self.biases, strict=True)
        return self.queries.collect([attention(q, k, v, bias) for (q,), (k, v), bias in blocks])


def bias_from(allowed: NDArray[np.bool_], like: Tensor) -> Tensor:
    """0 where attention is allowed and minus infinity elsewhere."""
    bias = np.where(allowed, np.float32(0), np.float32(-np.inf))
    return sent_to(like.device, bias).to(like.dtype)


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
