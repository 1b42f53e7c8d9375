"""The AMR-Transformer (Li and Flanigan 2022), with every ablation of its Tables 2 to 4."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.levi import MAX_NODES
from fairseq_amr.models.base import (
    Encoded,
    PackedDecoder,
    PackedEncoder,
    PackedModel,
    embedding_tables,
    graph_symbol_count,
    register_presets,
)
from fairseq_amr.models.config import PRESETS, AmrTransformerConfig, Shapes
from fairseq_amr.models.habits import explain_other_flags
from fairseq_amr.modules.anchoring import AnchoredIntegration, Anchors
from fairseq_amr.modules.cache import DecodingState
from fairseq_amr.modules.decoder import DecoderStack
from fairseq_amr.modules.embedding import NodeEmbedding, Positions
from fairseq_amr.modules.graph_encoders import GRAPH_ENCODERS
from fairseq_amr.modules.integration import ANCHORED, INTEGRATIONS
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.text_encoder import TextEncoder


def _symbols(numbers: str) -> list[int]:
    return list(map(int, str(numbers).split()))


def _text_positions(config: AmrTransformerConfig, length: int, own_tokens: int) -> tuple[Positions, int]:
    """Also how many tokens of a sentence fit, beside those that the model adds."""
    length = config.position_limit or length + own_tokens
    style = config.positions, not config.no_scale_embedding, config.layernorm_embedding
    return Positions(length, config.encoder_embed_dim, *style), length - own_tokens


class AmrEncoder(PackedEncoder):
    def __init__(self, config: AmrTransformerConfig, task: Any, table: nn.Embedding) -> None:
        frame = _symbols(config.source_prefix), _symbols(config.source_suffix)
        positions, limit = _text_positions(config, config.max_source_positions, sum(map(len, frame)))
        super().__init__(task.source_dictionary, table, limit)
        self.frame, self.positions = frame, positions
        shapes, decoders = Shapes.of(config), str(config.decoders)
        self.uses_anchors = config.encoder_integration == ANCHORED
        self.uses_graphs = decoders != "text" or self.uses_anchors
        integration = INTEGRATIONS[config.encoder_integration] if decoders != "text" else None
        if self.uses_anchors and decoders == "graph":
            raise UserError("--encoder-integration anchored feeds the text decoder. Use --decoders text or both.")
        self.node_positions = Positions(MAX_NODES, table.embedding_dim) if decoders != "text" else None
        self.text = TextEncoder(shapes.text_encoder) if decoders != "graph" or integration else None
        if self.uses_graphs:
            self.embed_nodes = NodeEmbedding(graph_symbol_count(task), table.embedding_dim)
        self.graph = GRAPH_ENCODERS[config.graph_network](shapes.graph_encoder) if decoders != "text" else None
        self.integration = integration(shapes.graph_encoder) if integration else None
        self.anchored = AnchoredIntegration(shapes.text_encoder) if self.uses_anchors else None

    def memories(self, tokens: Packed, graphs: GraphBatch) -> dict[str, Packed]:
        """D_in of each decoder."""
        tokens = tokens.framed(*self.frame)
        memories, words, bias = {}, tokens.with_values(self.embed_tokens(tokens.values)), None
        if self.uses_graphs:
            nodes = self.embed_nodes(graphs, self.embed_tokens)
        if self.anchored is not None:
            anchors = Anchors(tokens, nodes, graphs, len(self.frame[0]))
            words, bias = self.anchored(words, nodes, anchors), partial(self.anchored.path_bias, anchors)
        if self.text is not None:
            memories["text"] = self.text(_positioned(words, self.positions), bias)
        if self.graph is not None:
            graph = self.graph(_positioned(nodes, self.node_positions), graphs)
            memories["graph"] = graph if self.integration is None else self.integration(memories["text"], graph)
        return memories


def _positioned(embedded: Packed, positions: Any) -> Packed:
    return embedded.with_values(positions(embedded.values, embedded.positions))


def _summed(outputs: Iterable[Tensor]) -> Tensor:
    """The sum in Eq. 15, which `output_projection` completes."""
    return reduce(torch.add, outputs)


class AmrDecoder(PackedDecoder):
    def __init__(self, config: AmrTransformerConfig, task: Any, table: nn.Embedding) -> None:
        prefix = _symbols(config.target_prefix)
        positions, limit = _text_positions(config, config.max_target_positions, len(prefix[1:]))
        super().__init__(task.target_dictionary, table, limit, config.untie_output)
        self.prefix, self.positions = prefix, positions
        shapes = Shapes.of(config)
        self.heads = config.encoder_attention_heads
        stacks = {"text": shapes.text_decoder, "graph": shapes.graph_decoder}
        self.stacks: Any = nn.ModuleDict(
            {name: DecoderStack(shape) for name, shape in stacks.items() if str(config.decoders) in ("both", name)}
        )

    def features(self, tokens: Packed, encoded: Encoded) -> Tensor:
        if self.prefix:
            tokens = tokens.without_first(1).framed(self.prefix)
        target = _positioned(tokens.with_values(self.embed_tokens(tokens.values)), self.positions)
        outputs = (
            stack(target.values, stack.teacher_forced(target, encoded.memories[name]))
            for name, stack in self.stacks.items()
        )
        return target.with_values(_summed(outputs)).without_first(len(self.prefix[1:])).values

    def start(self, encoded: Encoded, beams: int) -> AmrStepper:
        return AmrStepper(self, encoded, beams)

    def alignment(self, run: Callable[[], Tensor], encoded: Encoded, real_target: Tensor) -> tuple[Tensor, Tensor]:
        """From the text decoder's last layer, averaged over heads."""
        if "text" not in self.stacks:
            raise UserError("--print-alignment reads the text decoder, and this model has --decoders graph.")
        stack, text = self.stacks["text"], encoded.memories["text"]
        if self.prefix[1:] or len(text.values) != encoded.real_source.sum():
            raise UserError("--print-alignment does not work with a model that adds a task prefix or language tags.")
        attention, queries = stack.layers[-1].memory_attention, []
        with attention.query.register_forward_hook(lambda _, __, output: queries.append(output)):
            features = run()
        query = Packed(queries[0], real_target.sum(1).cpu().numpy()).to_padded(real_target)
        key = text.with_values(attention.key_value(text.values).chunk(2, -1)[0]).to_padded(encoded.real_source)
        query, key = (x.float().unflatten(-1, (stack.shape.heads, -1)).transpose(1, 2) for x in (query, key))
        scores = (query @ key.mT * query.size(-1) ** -0.5).masked_fill(~encoded.real_source[:, None, None], -torch.inf)
        return features, scores.softmax(-1).mean(1)


class AmrStepper:
    def __init__(self, decoder: AmrDecoder, encoded: Encoded, beams: int) -> None:
        self._decoder = decoder
        self._state = DecodingState(len(encoded.real_source), beams, decoder.heads, like=decoder.embed_tokens.weight)
        self._stacks = [
            (stack, stack.start(self._state, encoded.memories[name])) for name, stack in decoder.stacks.items()
        ]

    def step(self, tokens: Tensor) -> Tensor:
        if self._state.steps or not self._decoder.prefix:
            return self._read(tokens)
        # The model's own prefix takes the place of the </s> that a search starts with.
        return [self._read(torch.full_like(tokens, token)) for token in self._decoder.prefix][-1]

    def _read(self, tokens: Tensor) -> Tensor:
        embedded = self._decoder.positions(self._decoder.embed_tokens(tokens), self._state.steps)
        self._state.begin_step()
        return _summed(stack.step(embedded, *keys) for stack, keys in self._stacks)

    def reorder(self, parents: Tensor) -> None:
        self._state.reorder(parents)


class AmrTransformer(PackedModel):
    @classmethod
    def add_args(cls, parser: Any) -> None:
        super().add_args(parser)
        explain_other_flags(parser)

    @classmethod
    def from_config(cls, config: AmrTransformerConfig, task: Any) -> AmrTransformer:
        source, target = embedding_tables(task, config.encoder_embed_dim, config.untie_embeddings)
        if config.share_all_embeddings and source is not target:
            raise UserError("--share-all-embeddings needs a folder made with --joined-dictionary.")
        return cls(AmrEncoder(config, task, source), AmrDecoder(config, task, target))


register_presets(AmrTransformer, PRESETS)
