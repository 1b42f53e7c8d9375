"""Integrations. Each is built from a `StackShape`, and makes the graph decoder's memory from the two encodings."""

from collections.abc import Callable
from functools import partial

from torch import nn

from fairseq_amr.modules.attention import CrossAttention
from fairseq_amr.modules.layers import StackShape
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.planning import Planner
from fairseq_amr.registry import Registry


class AttentionIntegration(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.planner = Planner(shape.heads)
        self.text_to_graph = CrossAttention(shape.width, shape.inner, shape.attention_dropout)
        self.graph_to_text = CrossAttention(shape.width, shape.inner, shape.attention_dropout)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, text: Packed, graph: Packed) -> Packed:
        """Eq. 13."""
        return self._read(self.text_to_graph, text, graph).followed_by(self._read(self.graph_to_text, graph, text))

    def _read(self, attention: CrossAttention, reader: Packed, read: Packed) -> Packed:
        """Eq. 9 and 10, or with the sides swapped, Eq. 11 and 12."""
        attend = partial(self.planner(reader, read).across, attention.key_value(read.values))
        return reader.with_values(self.dropout(attention(reader.values, attend)))


class DirectIntegration(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()

    def forward(self, text: Packed, graph: Packed) -> Packed:
        """Eq. 14."""
        return text.followed_by(graph)


ANCHORED = "anchored"
# Without one, the graph decoder reads the graph's encoding as it is. Anchoring works inside the text encoder.
INTEGRATIONS: Registry[Callable[[StackShape], nn.Module] | None] = Registry(
    "integration", {"mha": AttentionIntegration, "direct": DirectIntegration, "none": None, ANCHORED: None}
)
