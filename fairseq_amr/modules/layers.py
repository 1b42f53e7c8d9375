"""The Transformer layer, which the text encoder, the graph encoder and both decoders share."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from fairseq_amr.modules.attention import Attend, CrossAttention, SelfAttention
from fairseq_amr.modules.dropout import Dropout
from fairseq_amr.modules.linear import Linear
from fairseq_amr.modules.locality import DistanceBias


@dataclass(frozen=True)
class StackShape:
    layers: int
    width: int
    ffn_width: int
    heads: int
    dropout: float
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    post_norm: bool = False
    locality: float = 0.0

    def distance_bias(self, causal: bool) -> DistanceBias | None:
        return DistanceBias(self.heads, self.locality, causal) if self.locality else None

    def final_norm(self) -> nn.Module:
        return nn.Identity() if self.post_norm else nn.LayerNorm(self.width)


class FeedForward(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.expand = Linear(shape.width, shape.ffn_width, relu=True)
        self.dropout = Dropout(shape.activation_dropout)
        self.output = Linear(shape.ffn_width, shape.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.dropout(self.expand(x)))


class Layer(nn.Module):
    """Self-attention, attention to a memory if it has one, and a feed-forward network, on [T, D]."""

    def __init__(self, shape: StackShape, subgraphs: int = 1, reads_memory: bool = False) -> None:
        super().__init__()
        self.post_norm = shape.post_norm
        self.dropout = Dropout(shape.dropout)
        self.self_norm = nn.LayerNorm(shape.width)
        self.self_attention = SelfAttention(shape.width, subgraphs)
        if reads_memory:
            self.memory_norm = nn.LayerNorm(shape.width)
            self.memory_attention = CrossAttention(shape.width)
        self.feed_forward_norm = nn.LayerNorm(shape.width)
        self.feed_forward = FeedForward(shape)

    def forward(self, x: Tensor, attend_self: Attend, attend_memory: Attend | None = None) -> Tensor:
        x = self._residual(x, self.self_norm, self.self_attention, attend_self)
        if attend_memory is not None:
            x = self._residual(x, self.memory_norm, self.memory_attention, attend_memory)
        return self._residual(x, self.feed_forward_norm, self.feed_forward)

    def _residual(self, x: Tensor, norm: nn.Module, sublayer: Callable[..., Tensor], *extra: Attend) -> Tensor:
        if self.post_norm:
            return norm(self.dropout(sublayer(x, *extra), residual=x))
        return self.dropout(sublayer(norm(x), *extra), residual=x)
