"""Swaps a model's plain modules for faster ones with the same weights."""

from torch import nn

from fairseq_amr.modules.attention import Attention
from fairseq_amr.modules.graph_transformer import GraphTransformer
from fairseq_amr.modules.layers import FeedForward, Layer
from fairseq_amr.modules.planning import Planner
from fairseq_amr.speed.attention import FastAttention, FastPlanner
from fairseq_amr.speed.dropout import FastDropout, FastLayer
from fairseq_amr.speed.linear import FastFeedForward, FastGru, FastLinear, FastLstm
from fairseq_amr.speed.private import runs_as_its_class
from fairseq_amr.speed.subgraphs import FastGraphTransformer

_FASTER: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: FastLinear,
    nn.Dropout: FastDropout,
    nn.GRU: FastGru,
    nn.LSTM: FastLstm,
    Attention: FastAttention,
    FeedForward: FastFeedForward,
    GraphTransformer: FastGraphTransformer,
    Layer: FastLayer,
    Planner: FastPlanner,
}


def accelerate[Model: nn.Module](model: Model) -> Model:
    """In place. A subclass, or a module with a hook, is left to run as it is written."""
    for module in model.modules():
        if type(module) in _FASTER and runs_as_its_class(module):
            module.__class__ = _FASTER[type(module)]
    return model
