"""The recurrent systems: Le et al.'s conditional GRU, and the two AMR baselines of Li and Flanigan."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from omegaconf import II
from torch import Tensor, nn

from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.errors import UserError
from fairseq_amr.models.base import (
    Encoded,
    PackedDecoder,
    PackedEncoder,
    PackedModel,
    embedding_tables,
    graph_symbol_count,
    register_presets,
)
from fairseq_amr.models.config import flag
from fairseq_amr.modules.attention import group_by_size
from fairseq_amr.modules.conditional_gru import ConditionalGru
from fairseq_amr.modules.dropout import Dropout
from fairseq_amr.modules.embedding import NodeEmbedding
from fairseq_amr.modules.graph_networks import GraphAttentionNetwork, GraphRecurrentNetwork, batch_edges
from fairseq_amr.modules.linear import Linear, widened
from fairseq_amr.modules.packing import Packed

_CELLS = {"gru": nn.GRU, "lstm": nn.LSTM}
_GRAPH_NETWORKS = {"gat": GraphAttentionNetwork, "grn": GraphRecurrentNetwork}
Cell: Any = ChoiceEnum(list(_CELLS))
GraphNetwork: Any = ChoiceEnum(["none", *_GRAPH_NETWORKS])

# Sentences run apart when that saves this many padded memory positions, as beside a huge graph.
_GROUP_COST = 10_000


@dataclass
class CgruConfig(FairseqDataclass):
    encoder_embed_dim: int = flag(256, "width of the embeddings and of the graph encoder")
    hidden_size: int = flag(256, "width of the decoder, and of each direction of the text encoder")
    encoder_cell: Cell = flag("gru", "the text encoder's unit")
    graph_network: GraphNetwork = flag("none", "the graph encoder: graph attention, graph recurrence, or none")
    graph_encoder_layers: int = flag(4, "its layers, or its recurrent steps")
    dropout: float = flag(0.3, "dropout of embeddings, annotations and the output")
    max_source_positions: int = II("task.max_source_positions")
    max_target_positions: int = II("task.max_target_positions")


@dataclass
class GatConfig(CgruConfig):
    encoder_cell: Cell = "lstm"
    graph_network: GraphNetwork = "gat"


@dataclass
class Dual2SeqConfig(GatConfig):
    graph_network: GraphNetwork = "grn"


class RecurrentEncoder(PackedEncoder):
    def __init__(self, config: CgruConfig, task: Any, table: nn.Embedding) -> None:
        super().__init__(task.source_dictionary, table, config.max_source_positions)
        width, network = table.embedding_dim, _GRAPH_NETWORKS.get(str(config.graph_network))
        self.dropout = Dropout(config.dropout)
        self.text = _CELLS[str(config.encoder_cell)](width, config.hidden_size, bidirectional=True)
        self.uses_graphs = network is not None
        if network:
            self.embed_nodes = NodeEmbedding(graph_symbol_count(task), width)
            self.graph = network(width, config.graph_encoder_layers, config.dropout)
        self.memory_widths = [2 * config.hidden_size, *[width] * self.uses_graphs]

    def memories(self, tokens: Packed, graphs: GraphBatch) -> dict[str, Packed]:
        # Packing the row numbers gives the order by time that torch's recurrent layers want.
        rows = tokens.row_numbers()
        order = nn.utils.rnn.pack_padded_sequence(rows, torch.from_numpy(tokens.lengths), True, enforce_sorted=False)
        embedded = _scaled(self.dropout(self.embed_tokens(tokens.values[order.data])))
        weights = {name: widened(weight) for name, weight in self.text.named_parameters()}
        steps = nn.utils.rnn.PackedSequence(widened(embedded), order.batch_sizes)
        annotations = torch.func.functional_call(self.text, weights, (steps,))[0].data.to(embedded.dtype)
        memories = {"text": tokens.with_values(self.dropout(annotations.index_select(0, order.data.argsort())))}
        if self.uses_graphs:
            nodes = self.embed_nodes(graphs, self.embed_tokens)
            memories["graph"] = nodes.with_values(
                self.graph(_scaled(self.dropout(nodes.values)), batch_edges(nodes, graphs))
            )
        return memories


class RecurrentDecoder(PackedDecoder):
    def __init__(self, config: CgruConfig, task: Any, table: nn.Embedding, memory_widths: list[int]) -> None:
        super().__init__(task.target_dictionary, table, config.max_target_positions)
        width = table.embedding_dim
        self.dropout = Dropout(config.dropout)
        self.cell = ConditionalGru(width, config.hidden_size, memory_widths)
        self.readout = Linear(width + config.hidden_size + sum(memory_widths), width)

    def embed(self, tokens: Tensor) -> Tensor:
        return _scaled(self.dropout(self.embed_tokens(tokens)))

    def output(self, embedded: Tensor, states_and_contexts: Tensor) -> Tensor:
        return self.dropout(self.readout(torch.cat([embedded, states_and_contexts], 1)).tanh())

    def features(self, tokens: Packed, encoded: Encoded) -> Tensor:
        embedded, memories = self.embed(tokens.values), list(encoded.memories.values())
        gates, ones = tokens.with_values(self.cell.from_word(embedded)), np.ones_like(tokens.lengths)
        groups = group_by_size(ones, ones if self._needs_alignment else memories[-1].lengths, _GROUP_COST)
        if len(groups) == 1:
            return self.output(embedded, self._recur(gates, memories))
        parts = [self._recur(gates.select(group), [memory.select(group) for memory in memories]) for group in groups]
        order = np.concatenate(groups)
        return self.output(embedded, Packed(torch.cat(parts), tokens.lengths[order]).select(order.argsort()).values)

    def _recur(self, gates: Packed, memories: list[Packed]) -> Tensor:
        state, padded = self.cell.begin(memories)
        steps = []
        for word_gates in gates.to_padded().unbind(1):
            state, context = self.cell(word_gates, state, padded)
            steps.append(torch.cat([state, context], 1))
        return torch.stack(steps, 1).flatten(0, 1).index_select(0, gates.padded_rows)

    def start(self, encoded: Encoded, beams: int) -> "RecurrentStepper":
        return RecurrentStepper(self, encoded, beams)

    def alignment(self, run: Callable[[], Tensor], encoded: Encoded, real_target: Tensor) -> tuple[Tensor, Tensor]:
        steps: list[Tensor] = []
        with self.cell.attentions[0].softmax.register_forward_hook(lambda _, __, out: steps.append(out.flatten(0, 1))):
            features = run()
        weights, text = torch.stack(steps, 2).float(), encoded.memories["text"]  # [B, S, T], padded on the right
        real = torch.arange(weights.size(1), device=weights.device) < encoded.real_source.sum(1, keepdim=True)
        return features, text.with_values(weights[real]).to_padded(encoded.real_source).mT


class RecurrentStepper:
    def __init__(self, decoder: RecurrentDecoder, encoded: Encoded, beams: int) -> None:
        self._decoder, self._beams = decoder, beams
        state, self._memories = decoder.cell.begin(list(encoded.memories.values()))
        self._state = state.repeat_interleave(beams, 0)

    def step(self, tokens: Tensor) -> Tensor:
        embedded, cell = self._decoder.embed(tokens), self._decoder.cell
        self._state, context = cell(cell.from_word(embedded), self._state, self._memories)
        return self._decoder.output(embedded, torch.cat([self._state, context], 1))

    def reorder(self, parents: Tensor) -> None:
        kept = parents[:: self._beams] // self._beams
        if not kept.equal(torch.arange(len(self._state) // self._beams, device=kept.device)):
            self._memories = [memory.select(kept) for memory in self._memories]
        self._state = self._state[parents]


class RecurrentModel(PackedModel):
    @classmethod
    def build_model(cls, config: CgruConfig, task: Any) -> "RecurrentModel":
        if config.encoder_embed_dim % 4:
            raise UserError("--encoder-embed-dim must be a multiple of 4.")
        source, target = embedding_tables(task, config.encoder_embed_dim)
        encoder = RecurrentEncoder(config, task, source)
        return cls(encoder, RecurrentDecoder(config, task, target, encoder.memory_widths))


def _scaled(embedded: Tensor) -> Tensor:
    """The table also serves the output layer, so its rows are short."""
    return embedded * embedded.size(1) ** 0.5


register_presets(RecurrentModel, {"cgru": CgruConfig, "amr_bilstm_gat": GatConfig, "dual2seq": Dual2SeqConfig})
