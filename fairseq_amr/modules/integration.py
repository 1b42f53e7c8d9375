"""Ways to make the graph decoder's memory from the two encodings."""

from functools import partial

from torch import nn

from fairseq_amr.modules.attention import AttentionPlan, CrossAttention
from fairseq_amr.modules.dropout import Dropout
from fairseq_amr.modules.layers import StackShape
from fairseq_amr.modules.packing import Packed


class AttentionIntegration(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.shape = shape
        self.text_to_graph = CrossAttention(shape.width)
        self.graph_to_text = CrossAttention(shape.width)
        self.dropout = Dropout(shape.dropout)

    def forward(self, text: Packed, graph: Packed) -> Packed:
        """Eq. 13."""
        return self._read(self.text_to_graph, text, graph).followed_by(self._read(self.graph_to_text, graph, text))

    def _read(self, attention: CrossAttention, reader: Packed, read: Packed) -> Packed:
        """Eq. 9 and 10, or with the sides swapped, Eq. 11 and 12."""
        plan = AttentionPlan(reader, read, self.shape.heads, self.shape.attention_dropout * self.training)
        contexts = attention(reader.values, partial(plan.across, attention.key_value(read.values)))
        return reader.with_values(self.dropout(contexts))


class DirectIntegration(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()

    def forward(self, text: Packed, graph: Packed) -> Packed:
        """Eq. 14."""
        return text.followed_by(graph)


INTEGRATIONS = {"mha": AttentionIntegration, "direct": DirectIntegration}
