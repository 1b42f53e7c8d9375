"""Each family of `transformers` models as settings of our Transformer, and its weights under our names."""

import re
from typing import Any

import torch
from torch import Tensor

from fairseq_amr.errors import UserError
from fairseq_amr.models.stock_weights import renamed
from fairseq_amr.modules.locality import RELATIVE_BUCKETS, RELATIVE_REACH

Settings = dict[str, Any]
Weights = dict[str, Tensor]

TABLE = "encoder.embed_tokens.weight"
OUTPUT, OUTPUT_BIAS = "decoder.output_projection.weight", "decoder.output_projection.bias"

# These families came from fairseq or were built like it, and their weights have its names.
_LIKE_FAIRSEQ: dict[str, Settings] = {
    "marian": {"positions": "marian", "post_norm": True},
    "m2m_100": {"positions": "sinusoidal"},
    "bart": {"positions": "learned", "post_norm": True, "layernorm_embedding": True},
    "mbart": {"positions": "learned", "layernorm_embedding": True},
}
_T5_FAMILIES = ("t5", "mt5")
_ACTIVATIONS = {
    **{name: name for name in ("relu", "gelu", "swish")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_accurate"),
    "silu": "swish",
}
_T5_NAMES = [
    (r"block\.0\.layer\.0\.SelfAttention\.relative_attention_bias", "distance_bias.table"),
    (r"^(\w+)\.final_layer_norm", r"\1.layer_norm"),
    (r"block\.", "layers."),
    (r"layer\.0\.layer_norm", "self_attn_layer_norm"),
    (r"^(decoder\..*)layer\.1\.layer_norm", r"\1encoder_attn_layer_norm"),
    (r"layer\.\d\.layer_norm", "final_layer_norm"),
    (r"layer\.0\.SelfAttention", "self_attn"),
    (r"layer\.1\.EncDecAttention", "encoder_attn"),
    (r"_attn\.([qkv])\.", r"_attn.\1_proj."),
    (r"_attn\.o\.", "_attn.out_proj."),
    (r"layer\.\d\.DenseReluDense\.wi_1", "feed_forward.gate"),
    (r"layer\.\d\.DenseReluDense\.wi(_0)?", "fc1"),
    (r"layer\.\d\.DenseReluDense\.wo", "fc2"),
    (r"^encoder\.distance_bias", "encoder.text.distance_bias"),
    (r"^decoder\.distance_bias", "decoder.stacks.text.distance_bias"),
]


def settings_of(config: Any) -> Settings:
    """`config` is a `transformers` configuration."""
    family = config.model_type
    if family not in (*_LIKE_FAIRSEQ, *_T5_FAMILIES):
        raise UserError(
            f"The architecture '{family}' cannot be imported. Marian, M2M-100, NLLB, mBART, BART and T5 can."
        )
    settings = _t5_settings(config) if family in _T5_FAMILIES else _LIKE_FAIRSEQ[family] | _fairseq_settings(config)
    _require(settings["activation_fn"] in _ACTIVATIONS, f"the activation '{settings['activation_fn']}'")
    return settings | {
        "activation_fn": _ACTIVATIONS[settings["activation_fn"]],
        "encoder_embed_dim": config.d_model,
        "decoders": "text",
        "graph_encoder_layers": 2,
        "graph_decoder_layers": 2,
        "graph_dropout": settings["dropout"],
    }


def _fairseq_settings(config: Any) -> Settings:
    _require(config.encoder_attention_heads == config.decoder_attention_heads, "another number of heads in its decoder")
    _require(getattr(config, "share_encoder_decoder_embeddings", True), "a vocabulary for each language")
    same = ["encoder_layers", "decoder_layers", "encoder_attention_heads"]
    return {name: getattr(config, name) for name in (*same, "dropout", "attention_dropout", "activation_dropout")} | {
        "encoder_ffn_embed_dim": config.encoder_ffn_dim,
        "decoder_ffn_embed_dim": config.decoder_ffn_dim,
        "activation_fn": config.activation_function,
        "no_scale_embedding": not config.scale_embedding,
        "position_limit": config.max_position_embeddings,
    }


def _t5_settings(config: Any) -> Settings:
    buckets = config.relative_attention_num_buckets, config.relative_attention_max_distance
    _require(buckets == (RELATIVE_BUCKETS, RELATIVE_REACH), f"{buckets[0]} position buckets that reach {buckets[1]}")
    _require(config.layer_norm_epsilon == 1e-6, f"a norm epsilon of {config.layer_norm_epsilon}")
    return {
        "encoder_layers": config.num_layers,
        "decoder_layers": config.num_decoder_layers,
        "encoder_attention_heads": config.num_heads,
        "head_width": config.d_kv,
        "encoder_ffn_embed_dim": config.d_ff,
        "decoder_ffn_embed_dim": config.d_ff,
        "activation_fn": config.dense_act_fn,
        "gated_ffn": config.is_gated_act,
        "dropout": config.dropout_rate,
        "rms_norm": True,
        "positions": "relative",
    }


def _require(condition: bool, feature: str) -> None:
    if not condition:
        raise UserError(f"This model has {feature}, which fairseq-amr cannot reproduce.")


def weights_of(model: Any) -> Weights:
    """The vocabulary's rows are still in the model's own order, and biases that it lacks are left out."""
    config, table = model.config, model.get_input_embeddings().weight.detach()
    output, state = model.get_output_embeddings().weight.detach(), model.state_dict()
    bias = state.pop("final_logits_bias", output.new_zeros(1, len(output)))[0]
    layers = {
        name.removeprefix("model."): weight
        for name, weight in state.items()
        if not re.search(r"shared\.|embed_tokens\.|lm_head\.", name)
    }
    if config.model_type in _T5_FAMILIES:
        # T5 scales neither embeddings nor attention scores. Ours does both, so the weights make up for it.
        root = config.d_model**0.5
        is_scaled = getattr(config, "scale_decoder_outputs", config.model_type == "t5" and output.equal(table))
        table, output = table / root, output / root if is_scaled else output
        layers = {
            _t5_name(name): weight * config.d_kv**0.5 if ".q." in name else weight for name, weight in layers.items()
        }
    for side in ("encoder", "decoder"):
        positions = layers.pop(f"{side}.embed_positions.weight", None)
        if config.model_type in ("bart", "mbart"):
            layers[f"{side}.positions.table.weight"] = positions[2:]  # it never uses the first two
    weights = renamed({name.replace("layernorm_embedding", "positions.norm"): each for name, each in layers.items()})
    return weights | {TABLE: table, OUTPUT: table if torch.equal(output, table) else output, OUTPUT_BIAS: bias}


def filled(model: Any, weights: Weights) -> Any:
    for name, weight in model.named_parameters():
        found = weights.pop(name, torch.zeros_like(weight) if name.endswith(".bias") else None)
        if found is None or found.shape != weight.shape:
            raise UserError(f"This model's {name} is not as its configuration says, so it cannot be reproduced.")
        weight.data = found
    if left := weights.keys() - {OUTPUT}:
        raise UserError(f"This model has a part that fairseq-amr cannot reproduce: {min(left)}.")
    return model


def _t5_name(name: str) -> str:
    for pattern, replacement in _T5_NAMES:
        name = re.sub(pattern, replacement, name)
    return name
