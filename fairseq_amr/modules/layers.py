"""The Transformer layer, which the text encoder, the graph encoder and both decoders share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fairseq_amr.modules.attention import Attend, CrossAttention, SelfAttention
from fairseq_amr.modules.locality import DistanceBias, RelativeBias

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
    gated: bool = False
    rms_norm: bool = False
    head_width: int = 0
    relative_positions: bool = False

    @property
    def inner(self) -> int:
        return self.heads * self.head_width or self.width

    def norm(self) -> nn.Module:
        return nn.RMSNorm(self.width, eps=1e-6) if self.rms_norm else nn.LayerNorm(self.width)

    def distance_bias(self, causal: bool) -> nn.Module | None:
        if self.relative_positions:
            return RelativeBias(self.heads, causal)
        return DistanceBias(self.heads, self.locality, causal) if self.locality else None

    def final_norm(self) -> nn.Module:
        return nn.Identity() if self.post_norm else self.norm()


class FeedForward(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.expand = nn.Linear(shape.width, shape.ffn_width)
        self.activation = ACTIVATIONS[shape.activation]()
        self.gate = nn.Linear(shape.width, shape.ffn_width) if shape.gated else None
        self.dropout = nn.Dropout(shape.activation_dropout)
        self.output = nn.Linear(shape.ffn_width, shape.width)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.activation(self.expand(x))
        return self.output(self.dropout(hidden if self.gate is None else hidden * self.gate(x)))


class Layer(nn.Module):
    """Self-attention, attention to a memory if it has one, and a feed-forward network, on [T, D]."""

    def __init__(self, shape: StackShape, subgraphs: int = 1, reads_memory: bool = False) -> None:
        super().__init__()
        self.post_norm, self.recomputes = shape.post_norm, shape.recomputes
        self.dropout = nn.Dropout(shape.dropout)
        self.self_norm = shape.norm()
        self.self_attention = SelfAttention(shape.width, shape.inner, shape.attention_dropout, subgraphs)
        if reads_memory:
            self.memory_norm = shape.norm()
            self.memory_attention = CrossAttention(shape.width, shape.inner, shape.attention_dropout)
        self.feed_forward_norm = shape.norm()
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
