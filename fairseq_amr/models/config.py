"""The Transformer's flags and presets."""

from dataclasses import dataclass, replace
from typing import Any

from fairseq.dataclass import ChoiceEnum
from omegaconf import II

from fairseq_amr.errors import UserError
from fairseq_amr.models.habits import TransformerHabits, check_habits, flag
from fairseq_amr.modules.embedding import POSITIONS
from fairseq_amr.modules.layers import ACTIVATIONS, StackShape

_DECODERS = ["both", "graph", "text"]
Decoders: Any = ChoiceEnum(_DECODERS)


@dataclass
class AmrTransformerConfig(TransformerHabits):
    """The defaults are the paper's English-German model."""

    # Plain strings, since an extension adds its names after this class is made.
    encoder_integration: str = flag(
        "mha", "how text and graph are joined: mha, direct, anchored, none, or an extension's"
    )
    decoders: Decoders = flag("both", "which decoders to sum; 'text' reads no graph unless it is anchored")
    graph_network: str = flag("hgt", "the graph encoder: hgt, gat, grn, or an extension's")

    encoder_embed_dim: int = flag(512, "width of the whole model")
    encoder_attention_heads: int = flag(8, "heads of every attention")
    encoder_layers: int = flag(6, "layers of the text encoder")
    decoder_layers: int = flag(6, "layers of the text decoder")
    encoder_ffn_embed_dim: int = flag(2048, "feed-forward width of the text encoder")
    decoder_ffn_embed_dim: int = flag(2048, "feed-forward width of the text decoder")
    dropout: float = flag(0.1, "dropout of the text encoder and decoder")

    graph_encoder_layers: int = flag(6, "layers of the graph encoder")
    graph_decoder_layers: int = flag(6, "layers of the graph decoder")
    graph_ffn_embed_dim: int = flag(2048, "feed-forward width of the graph encoder and decoder")
    graph_dropout: float = flag(0.3, "dropout of the graph encoder, the integration and the graph decoder")

    attention_dropout: float = flag(0.0, "dropout of attention weights")
    activation_dropout: float = flag(0.0, "dropout inside feed-forward networks", argparse_alias="--relu-dropout")
    activation_fn: str = flag("relu", f"in feed-forward networks: {', '.join(ACTIVATIONS)}")
    checkpoint_activations: bool = flag(False, "compute each layer again in the backward pass, to save memory")
    locality: float = flag(0.0, "strength of a fixed pull of self-attention towards nearby tokens; 0 is none")
    share_all_embeddings: bool = flag(False, "insist on one embedding table; a joined dictionary gives one anyway")

    post_norm: bool = flag(False, "normalize after each sublayer of the text side, as fairseq's transformer does")
    untie_embeddings: bool = flag(False, "separate source and target tables, even with a joined dictionary")
    untie_output: bool = flag(False, "an output layer with its own weights")
    # What pretrained models differ in. `fairseq-amr import` sets them.
    positions: str = flag("sinusoidal", f"of the text side: {', '.join(POSITIONS)}")
    position_limit: int = flag(0, "the most positions that the model has; learned positions need it")
    no_scale_embedding: bool = flag(False, "do not multiply embeddings by the root of the width")
    layernorm_embedding: bool = flag(False, "normalize embeddings")
    rms_norm: bool = flag(False, "normalize the text side by the root mean square, as T5 does")
    gated_ffn: bool = flag(False, "gate the text side's feed-forward networks")
    head_width: int = flag(0, "width of the text side's heads; 0 divides the model's width among them")
    source_prefix: str = flag("", "numbers of the symbols that go before every source, such as a language tag")
    source_suffix: str = flag("", "the same, after its end")
    target_prefix: str = flag("", "the same, for what the decoder reads before a translation (default: </s>)")

    init_text_from: str | None = flag(None, "start from this text-only checkpoint or model folder, and take its sizes")

    max_source_positions: int = II("task.max_source_positions")
    max_target_positions: int = II("task.max_target_positions")


@dataclass
class IwsltConfig(AmrTransformerConfig):
    """The paper's English-Vietnamese model."""

    encoder_embed_dim: int = 256
    encoder_ffn_embed_dim: int = 1024
    decoder_ffn_embed_dim: int = 1024
    graph_encoder_layers: int = 2
    graph_decoder_layers: int = 2
    graph_ffn_embed_dim: int = 512
    graph_dropout: float = 0.8


@dataclass
class TinyConfig(AmrTransformerConfig):
    """For 10,000 to 30,000 pairs on a CPU."""

    encoder_embed_dim: int = 128
    encoder_attention_heads: int = 4
    encoder_layers: int = 4
    decoder_layers: int = 4
    encoder_ffn_embed_dim: int = 256
    decoder_ffn_embed_dim: int = 256
    dropout: float = 0.1
    graph_dropout: float = 0.1
    locality: float = 1.0
    graph_encoder_layers: int = 2
    graph_decoder_layers: int = 2
    graph_ffn_embed_dim: int = 256


PRESETS = {
    "amr_transformer": AmrTransformerConfig,
    "amr_transformer_iwslt": IwsltConfig,
    "amr_transformer_tiny": TinyConfig,
}


def check_dropouts(*rates: float) -> None:
    for rate in rates:
        if not 0 <= rate <= 1:
            raise UserError(f"A dropout rate must be between 0 and 1, not {rate}.")


@dataclass(frozen=True)
class Shapes:
    text_encoder: StackShape
    text_decoder: StackShape
    graph_encoder: StackShape
    graph_decoder: StackShape

    @classmethod
    def of(cls, config: AmrTransformerConfig) -> Shapes:
        width, heads = config.encoder_embed_dim, config.encoder_attention_heads
        if (
            width < 4
            or width % 2
            or heads < 1
            or (width % heads and (config.decoders != "text" or not config.head_width))
        ):
            raise UserError(
                f"--encoder-embed-dim ({width}) must be even and a multiple of --encoder-attention-heads ({heads})."
            )
        for name, value, choices in (
            ("--decoders", config.decoders, _DECODERS),
            ("--positions", config.positions, POSITIONS),
            ("--activation-fn", config.activation_fn, list(ACTIVATIONS)),
        ):
            if str(value) not in choices:
                raise UserError(f"{name} is one of {', '.join(choices)}, not '{value}'.")
        inner_dropouts = config.attention_dropout, config.activation_dropout
        check_dropouts(config.dropout, config.graph_dropout, *inner_dropouts)
        check_habits(config)
        if config.positions == "learned" and not config.position_limit:
            raise UserError("--positions learned needs --position-limit.")

        def shape(layers: int, ffn_width: int, dropout: float) -> StackShape:
            sizes = StackShape(layers, width, ffn_width, heads, dropout, *inner_dropouts, locality=config.locality)
            return replace(
                sizes,
                activation=config.activation_fn,
                recomputes=config.checkpoint_activations,
                relative_positions=config.positions == "relative",
            )

        def text_shape(layers: int, ffn_width: int) -> StackShape:
            return replace(
                shape(layers, ffn_width, config.dropout),
                post_norm=config.post_norm,
                gated=config.gated_ffn,
                rms_norm=config.rms_norm,
                head_width=config.head_width,
            )

        return cls(
            text_shape(config.encoder_layers, config.encoder_ffn_embed_dim),
            text_shape(config.decoder_layers, config.decoder_ffn_embed_dim),
            shape(config.graph_encoder_layers, config.graph_ffn_embed_dim, config.graph_dropout),
            shape(config.graph_decoder_layers, config.graph_ffn_embed_dim, config.graph_dropout),
        )
