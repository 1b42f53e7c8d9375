"""A fixed pull of attention heads towards nearby tokens, which a small corpus is too small to teach."""

from typing import Any

import torch
from torch import Tensor, nn

# For each head, in turn: the token that it favours, counted from its own, and what each step from there costs.
_ENCODER_HEADS = [(0, 0.0), (-1, 1.5), (1, 1.5), (0, 0.25)]
_DECODER_HEADS = [(0, 0.0), (-1, 1.5), (0, 0.5), (0, 0.125)]


class DistanceBias(nn.Module):
    offsets: Tensor

    def __init__(self, heads: int, strength: float, causal: bool) -> None:
        super().__init__()
        offsets, slopes = torch.tensor(((_DECODER_HEADS if causal else _ENCODER_HEADS) * heads)[:heads]).T
        self.register_buffer("offsets", offsets.contiguous(), persistent=False)
        # Saved with the weights, so that a model keeps the slopes it was trained with.
        self.slopes = nn.Parameter(slopes * strength, requires_grad=False)

    def forward(self, distances: Tensor) -> Tensor:
        """[..., H] to add to attention scores, from each key's position less its query's."""
        return -self.slopes.float() * (distances[..., None] - self.offsets.float()).abs()

    def upgrade_state_dict_named(self, weights: dict[str, Any], name: str) -> None:
        """Format 1 had no such bias."""
        weights.setdefault(f"{name}.slopes", torch.zeros_like(self.slopes))
