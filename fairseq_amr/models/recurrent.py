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
from fairseq_amr.models.config import check_dropouts
from fairseq_amr.models.habits import flag
from fairseq_amr.modules.conditional_gru import ConditionalGru
from fairseq_amr.modules.embedding import NodeEmbedding
from fairseq_amr.modules.graph_encoders import GRAPH_ENCODERS
from fairseq_amr.modules.layers import StackShape
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.planning import group_by_size
from fairseq_amr.registry import Registry

_CELLS: Registry[Any] = Registry("encoder cell", {"gru": nn.GRU, "lstm": nn.LSTM})
Cell: Any = ChoiceEnum(list(_CELLS))
_GRAPH_HEADS = 4

# Sentences run apart when that saves this many padded memory positions, as beside a huge graph.
_GROUP_COST = 10_000


@dataclass
class CgruConfig(FairseqDataclass):
    encoder_embed_dim: int = flag(256, "width of the embeddings and of the graph encoder")
    hidden_size: int = flag(256, "width of the decoder, and of each direction of the text encoder")
    encoder_cell: Cell = flag("gru", "the text encoder's unit")
    graph_network: str = flag("none", "the graph encoder: gat, grn, hgt, an extension's, or none")
    graph_encoder_layers: int = flag(4, "its layers, or its recurrent steps")
    dropout: float = flag(0.3, "dropout of embeddings, annotations and the output")
    max_source_positions: int = II("task.max_source_positions")
    max_target_positions: int = II("task.max_target_positions")


@dataclass
class GatConfig(CgruConfig):
    encoder_cell: Cell = "lstm"
    graph_network: str = "gat"


@dataclass
class Dual2SeqConfig(GatConfig):
    graph_network: str = "grn"


class RecurrentEncoder(PackedEncoder):
    def __init__(self, config: CgruConfig, task: Any, table: nn.Embedding) -> None:
        super().__init__(task.source_dictionary, table, config.max_source_positions)
        width = table.embedding_dim
        self.dropout = nn.Dropout(config.dropout)
        self.text = _CELLS[str(config.encoder_cell)](width, config.hidden_size, bidirectional=True)
        self.uses_graphs = config.graph_network != "none"
        if self.uses_graphs:
            self.embed_nodes = NodeEmbedding(graph_symbol_count(task), width)
            shape = StackShape(config.graph_encoder_layers, width, 2 * width, _GRAPH_HEADS, config.dropout)
            self.graph = GRAPH_ENCODERS[config.graph_network](shape)
        self.memory_widths = [2 * config.hidden_size, *[width] * self.uses_graphs]

    def memories(self, tokens: Packed, graphs: GraphBatch) -> dict[str, Packed]:
        # Packing the row numbers gives the order by time that torch's recurrent layers want.
        rows = tokens.row_numbers()
        order = nn.utils.rnn.pack_padded_sequence(rows, torch.from_numpy(tokens.lengths), True, enforce_sorted=False)
        embedded = _scaled(self.dropout(self.embed_tokens(tokens.values[order.data])))
        annotations = self.text(nn.utils.rnn.PackedSequence(embedded, order.batch_sizes))[0].data
        memories = {"text": tokens.with_values(self.dropout(annotations.index_select(0, order.data.argsort())))}
        if self.uses_graphs:
            nodes = self.embed_nodes(graphs, self.embed_tokens)
            memories["graph"] = self.graph(nodes.with_values(_scaled(self.dropout(nodes.values))), graphs)
        return memories


class RecurrentDecoder(PackedDecoder):
    def __init__(self, config: CgruConfig, task: Any, table: nn.Embedding, memory_widths: list[int]) -> None:
        super().__init__(task.target_dictionary, table, config.max_target_positions)
        width = table.embedding_dim
        self.dropout = nn.Dropout(config.dropout)
        self.cell = ConditionalGru(width, config.hidden_size, memory_widths)
        self.readout = nn.Linear(width + config.hidden_size + sum(memory_widths), width)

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

    def start(self, encoded: Encoded, beams: int) -> RecurrentStepper:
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
    def from_config(cls, config: CgruConfig, task: Any) -> RecurrentModel:
        check_dropouts(config.dropout)
        if config.encoder_embed_dim % 4:
            raise UserError("--encoder-embed-dim must be a multiple of 4.")
        source, target = embedding_tables(task, config.encoder_embed_dim)
        encoder = RecurrentEncoder(config, task, source)
        return cls(encoder, RecurrentDecoder(config, task, target, encoder.memory_widths))


def _scaled(embedded: Tensor) -> Tensor:
    """The table also serves the output layer, so its rows are short."""
    return embedded * embedded.size(1) ** 0.5


register_presets(RecurrentModel, {"cgru": CgruConfig, "amr_bilstm_gat": GatConfig, "dual2seq": Dual2SeqConfig})
