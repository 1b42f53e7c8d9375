"""The Transformer layer, which the text encoder, the graph encoder and both decoders share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fairseq_amr.modules.attention import Attend, CrossAttention, SelfAttention
from fairseq_amr.modules.locality import DistanceBias

# Under fairseq's names.
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "gelu_accurate": partial(nn.GELU, "tanh"),
    "gelu_fast": partial(nn.GELU, "tanh"),
    "swish": nn.SiLU,
    "tanh": nn.Tanh,
    "linear": nn.Identity,
}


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
    activation: str = "relu"
    recomputes: bool = False

    def distance_bias(self, causal: bool) -> DistanceBias | None:
        return DistanceBias(self.heads, self.locality, causal) if self.locality else None

    def final_norm(self) -> nn.Module:
        return nn.Identity() if self.post_norm else nn.LayerNorm(self.width)


class FeedForward(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.expand = nn.Linear(shape.width, shape.ffn_width)
        self.activation = ACTIVATIONS[shape.activation]()
        self.dropout = nn.Dropout(shape.activation_dropout)
        self.output = nn.Linear(shape.ffn_width, shape.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.dropout(self.activation(self.expand(x))))


class Layer(nn.Module):
    """Self-attention, attention to a memory if it has one, and a feed-forward network, on [T, D]."""

    def __init__(self, shape: StackShape, subgraphs: int = 1, reads_memory: bool = False) -> None:
        super().__init__()
        self.post_norm, self.recomputes = shape.post_norm, shape.recomputes
        self.dropout = nn.Dropout(shape.dropout)
        self.self_norm = nn.LayerNorm(shape.width)
        self.self_attention = SelfAttention(shape.width, shape.attention_dropout, subgraphs)
        if reads_memory:
            self.memory_norm = nn.LayerNorm(shape.width)
            self.memory_attention = CrossAttention(shape.width, shape.attention_dropout)
        self.feed_forward_norm = nn.LayerNorm(shape.width)
        self.feed_forward = FeedForward(shape)

    def forward(self, x: Tensor, attend_self: Attend, attend_memory: Attend | None = None) -> Tensor:
        if self.recomputes and self.training:
            return checkpoint(self.sublayers, x, attend_self, attend_memory, use_reentrant=False)
        return self.sublayers(x, attend_self, attend_memory)

    def sublayers(self, x: Tensor, attend_self: Attend, attend_memory: Attend | None) -> Tensor:
        x = self.residual(x, self.self_norm, self.self_attention, attend_self)
        if attend_memory is not None:
            x = self.residual(x, self.memory_norm, self.memory_attention, attend_memory)
        return self.residual(x, self.feed_forward_norm, self.feed_forward)

    def residual(self, x: Tensor, norm: nn.Module, sublayer: Callable[..., Tensor], *extra: Attend) -> Tensor:
        if self.post_norm:
            return norm(x + self.dropout(sublayer(x, *extra)))
        return x + self.dropout(sublayer(norm(x), *extra))
