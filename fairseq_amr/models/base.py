"""What our models share: packed encoder output, the output layer, and fairseq's decoding interface."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import torch
from fairseq.data import Dictionary
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel, FairseqIncrementalDecoder, register_model
from torch import Tensor, nn

from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.errors import UserError
from fairseq_amr.modules.attention import projection
from fairseq_amr.modules.embedding import embedding_table
from fairseq_amr.modules.packing import Packed
from fairseq_amr.speed.accelerate import accelerate
from fairseq_amr.speed.frozen import DecodingCopies


@dataclass(frozen=True)
class Encoded:
    """The memories that the decoder reads, by name. `rows` gives the sentence of each row of a search."""

    memories: dict[str, Packed]
    real_source: Tensor
    rows: Tensor | None = None

    def select(self, sentences: Tensor) -> Encoded:
        chosen = sentences.cpu().numpy()
        memories = {name: memory.select(chosen) for name, memory in self.memories.items()}
        return Encoded(memories, self.real_source[sentences])

    def for_each_row(self) -> Encoded:
        return self if self.rows is None else self.select(self.rows)

    def shared_by_beams(self) -> tuple[Encoded, int]:
        """Each sentence once, and how many rows in a row read it."""
        if self.rows is None:
            return self, 1
        sentences, counts = self.rows.unique_consecutive(return_counts=True)
        if (counts != counts[0]).any():
            return self.for_each_row(), 1
        return self.select(sentences), int(counts[0])


class Stepper(Protocol):
    """A search in progress, with a fixed number of beams for each sentence."""

    def step(self, tokens: Tensor) -> Tensor:
        """The newest token of each row to [rows, D] features."""

    def reorder(self, parents: Tensor) -> None:
        """Row `i` continues row `parents[i]`."""


def embedding_tables(task: Any, width: int, untied: bool = False) -> tuple[nn.Embedding, nn.Embedding]:
    """Source and target tables: one and the same when the dictionary is joined."""
    source = embedding_table(len(task.source_dictionary), width)
    joined = not untied and task.source_dictionary == task.target_dictionary
    return source, source if joined else embedding_table(len(task.target_dictionary), width)


def graph_symbol_count(task: Any) -> int:
    if not hasattr(task, "graph_vocabulary"):
        raise UserError("This model reads graphs, so it needs --task amr_translation.")
    return len(task.graph_vocabulary.symbols)


class PackedEncoder(FairseqEncoder):
    uses_graphs = False
    uses_anchors = False

    def __init__(self, dictionary: Dictionary, table: nn.Embedding, max_positions: int) -> None:
        super().__init__(dictionary)
        self.embed_tokens = table
        self._max_positions = max_positions

    def memories(self, tokens: Packed, graphs: Any) -> dict[str, Packed]:
        raise NotImplementedError

    def forward(self, src_tokens: Tensor, src_lengths: object = None, graphs: GraphBatch | None = None) -> Encoded:
        if self.uses_graphs and graphs is None:
            raise UserError("This model reads graphs, and the batch has none.")
        real = src_tokens != self.dictionary.pad()
        return Encoded(self.memories(Packed.from_padded(src_tokens, real), graphs), real)

    def reorder_encoder_out(self, encoder_out: Encoded, new_order: Tensor) -> Encoded:
        rows = encoder_out.rows
        return replace(encoder_out, rows=new_order.clone() if rows is None else rows[new_order])

    def max_positions(self) -> int:
        return self._max_positions


class PackedDecoder(FairseqIncrementalDecoder):
    def __init__(self, dictionary: Dictionary, table: nn.Embedding, max_positions: int, untied: bool = False) -> None:
        super().__init__(dictionary)
        self.embed_tokens = table
        self.output_projection = projection(table.embedding_dim, table.num_embeddings)
        if not untied:
            self.output_projection.weight = table.weight
        self._max_positions = max_positions
        self._needs_alignment = False

    def features(self, tokens: Packed, encoded: Encoded) -> Tensor:
        """[T, D] under teacher forcing."""
        raise NotImplementedError

    def start(self, encoded: Encoded, beams: int) -> Stepper:
        raise NotImplementedError

    def alignment(self, run: Any, encoded: Encoded, real_target: Tensor) -> tuple[Tensor, Tensor]:
        """The features that `run()` gives, and the [B, T, S] attention to the source that gave them."""
        raise NotImplementedError

    def forward(
        self, prev_output_tokens: Tensor, encoder_out: Encoded, incremental_state: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        if incremental_state is None:
            real = prev_output_tokens != self.dictionary.pad()
            tokens = Packed.from_padded(prev_output_tokens, real)
            run = partial(self.features, tokens, encoder_out.for_each_row())
        else:
            stepper = self.get_incremental_state(incremental_state, "stepper")
            if stepper is None:
                stepper = self.start(*encoder_out.shared_by_beams())
                self.set_incremental_state(incremental_state, "stepper", stepper)
            real = torch.ones_like(prev_output_tokens[:, -1:], dtype=torch.bool)
            run = partial(stepper.step, prev_output_tokens[:, -1])
        if self._needs_alignment:
            features, attention = self.alignment(run, encoder_out.for_each_row(), real)
        else:
            features, attention = run(), None
        logits = self.output_projection(features)
        return tokens.with_values(logits).to_padded(real) if incremental_state is None else logits[:, None], {
            "attn": None if attention is None else [attention]
        }

    def reorder_incremental_state_scripting(self, incremental_state: dict[str, Any], new_order: Tensor) -> None:
        self.reorder_incremental_state(incremental_state, new_order)

    def reorder_incremental_state(self, incremental_state: dict[str, Any], new_order: Tensor) -> None:
        if (stepper := self.get_incremental_state(incremental_state, "stepper")) is not None:
            stepper.reorder(new_order)

    def make_generation_fast_(self, need_attn: object = False, **_: object) -> None:
        self._needs_alignment = bool(need_attn)

    def max_positions(self) -> int:
        return self._max_positions


class PackedModel(FairseqEncoderDecoderModel):
    encoder: PackedEncoder
    decoder: PackedDecoder
    flags: Any  # the dataclass of its settings

    def __init__(self, encoder: PackedEncoder, decoder: PackedDecoder) -> None:
        super().__init__(encoder, decoder)
        self.decoding_copies = DecodingCopies(shared=[encoder.dictionary, decoder.dictionary])

    @classmethod
    def add_args(cls, parser: Any) -> None:
        # Without defaults, so that a flag left out takes its preset's value.
        gen_parser_from_dataclass(parser, cls.flags(), delete_default=True)

    @classmethod
    def from_config(cls, config: Any, task: Any) -> PackedModel:
        """In plain torch."""
        raise NotImplementedError

    @classmethod
    def build_model(cls, config: Any, task: Any) -> PackedModel:
        model = cls.from_config(config, task)
        return accelerate(model) if getattr(task, "accelerates", True) else model

    def train(self, mode: bool = True) -> PackedModel:
        # fairseq's optimizers write through `.data`, which a weight's version does not show.
        if mode or self.training:
            self.decoding_copies.clear()
        return super().train(mode)

    def make_generation_fast_(
        self, retain_dropout: bool = False, retain_dropout_modules: list[str] | None = None, **options: Any
    ) -> None:
        super().make_generation_fast_(**options)
        for name, module in self.named_modules() if retain_dropout else ():
            if isinstance(module, nn.Dropout) and (retain_dropout_modules is None or name in retain_dropout_modules):
                module.train()

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None,
        prev_output_tokens: Tensor,
        graphs: GraphBatch | None = None,
        head: Callable[[Tensor], Any] | None = None,
    ) -> Any:
        """Padded logits, as stock criterions expect, or what `head` makes of the [T, D] features of real tokens.

        `head` runs in here because torch's DDP takes a weight for unused unless the result depends on it.
        """
        if head is None:
            return self.decoder(prev_output_tokens, self.encoder(src_tokens, graphs=graphs))
        target = Packed.from_padded(prev_output_tokens, prev_output_tokens != self.decoder.dictionary.pad())
        return head(self.decoder.features(target, self.encoder(src_tokens, graphs=graphs)))

    def set_num_updates(self, num_updates: int) -> None:
        """No module here follows the update count, and fairseq's search for one takes milliseconds."""


def register_presets(model: type[PackedModel], presets: dict[str, Any]) -> None:
    """Each preset is a model with its own defaults: fairseq-hydra-train ignores those registered as architectures."""
    for name, preset in presets.items():
        register_model(name, dataclass=preset)(type(model.__name__, (model,), {"flags": preset}))
