"""Biases of self-attention by distance. Each maps keys' positions less their queries' to [..., H] scores."""

import math
from typing import Any

import torch
from torch import Tensor, nn

# For each head, in turn: the token that it favours, counted from its own, and what each step from there costs.
_ENCODER_HEADS = [(0, 0.0), (-1, 1.5), (1, 1.5), (0, 0.25)]
_DECODER_HEADS = [(0, 0.0), (-1, 1.5), (0, 0.5), (0, 0.125)]

RELATIVE_BUCKETS = 32
RELATIVE_REACH = 128


class DistanceBias(nn.Module):
    """A fixed pull of attention heads towards nearby tokens, which a small corpus is too small to teach."""

    offsets: Tensor

    def __init__(self, heads: int, strength: float, causal: bool) -> None:
        super().__init__()
        offsets, slopes = torch.tensor(((_DECODER_HEADS if causal else _ENCODER_HEADS) * heads)[:heads]).T
        self.register_buffer("offsets", offsets.contiguous(), persistent=False)
        # Saved with the weights, so that a model keeps the slopes it was trained with.
        self.slopes = nn.Parameter(slopes * strength, requires_grad=False)

    def forward(self, distances: Tensor) -> Tensor:
        return -self.slopes.float() * (distances[..., None] - self.offsets.float()).abs()

    def upgrade_state_dict_named(self, weights: dict[str, Any], name: str) -> None:
        """Format 1 had no such bias."""
        weights.setdefault(f"{name}.slopes", torch.zeros_like(self.slopes))


class RelativeBias(nn.Module):
    """T5's: a learnt score for each short distance, and for ever wider ranges of longer ones."""

    buckets: Tensor

    def __init__(self, heads: int, causal: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(RELATIVE_BUCKETS, heads)
        distances = torch.arange(-RELATIVE_REACH, RELATIVE_REACH + 1)
        one_way = RELATIVE_BUCKETS if causal else RELATIVE_BUCKETS // 2
        exact, steps = one_way // 2, distances.abs()
        far = exact + (torch.log(steps.clamp(min=1) / exact) / math.log(RELATIVE_REACH / exact) * exact).long()
        buckets = torch.where(steps < exact, steps, far.clamp(max=one_way - 1))
        self.register_buffer("buckets", buckets if causal else buckets + one_way * (distances > 0), persistent=False)

    def forward(self, distances: Tensor) -> Tensor:
        return self.table(self.buckets[distances.clamp(-RELATIVE_REACH, RELATIVE_REACH) + RELATIVE_REACH]).float()
