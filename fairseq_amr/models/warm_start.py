"""--init-text-from: a trained text-only Transformer becomes the text side of an AMR-Transformer."""

import re
from typing import Any

import torch

from fairseq_amr.errors import UserError
from fairseq_amr.models.checkpoint import Checkpoint
from fairseq_amr.models.config import AmrTransformerConfig
from fairseq_amr.models.settings import reads_graphs
from fairseq_amr.models.stock_weights import renamed
from fairseq_amr.modules.layers import ACTIVATIONS

_SIZES = ["encoder_embed_dim", "encoder_attention_heads", "encoder_layers", "decoder_layers"]
_SIZES += ["encoder_ffn_embed_dim", "decoder_ffn_embed_dim"]
# Settings of our own text-only models that their weights depend on.
_STYLE = ["locality", "positions", "position_limit", "no_scale_embedding", "layernorm_embedding", "rms_norm"]
_STYLE += ["gated_ffn", "head_width", "source_prefix", "source_suffix", "target_prefix"]
_TEXT_SIDE = re.compile(r"encoder\.(text|embed_tokens|positions)\.|decoder\.(?!stacks\.graph)")


class TextModel:
    """`settings` are the flags that it dictates, and `weights` are under our names."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, path = checkpoint, checkpoint.path
        config, weights = self.checkpoint.model_config, self.checkpoint.state["model"]
        if not reads_graphs(config) and "decoders" in config:
            self.weights, post_norm = dict(weights), config["post_norm"]
        elif "decoder.layers.0.encoder_attn.out_proj.weight" in weights and _is_plain(config):
            self.weights, post_norm = renamed(weights), not config["encoder_normalize_before"]
        else:
            raise UserError(
                f"--init-text-from takes a model trained with --decoders text, or fairseq's transformer with "
                f"sinusoidal positions and the same width, heads and norm order in both stacks. {path} is neither."
            )
        source, target = (self.weights[f"{side}.embed_tokens.weight"] for side in ("encoder", "decoder"))
        # fairseq's output layer has no bias, and its older releases had no such layer, or another name for it.
        self.weights.setdefault("decoder.output_projection.weight", self.weights.pop("decoder.embed_out", target))
        self.weights.setdefault("decoder.output_projection.bias", target.new_zeros(len(target)))
        self.settings = {name: config[name] for name in _SIZES} | {
            "post_norm": post_norm,
            "activation_fn": config["activation_fn"],
            **{name: config.get(name, getattr(AmrTransformerConfig, name)) for name in _STYLE},
            "untie_embeddings": not source.equal(target),
            "untie_output": not target.equal(self.weights["decoder.output_projection.weight"]),
        }

    def initialize(self, model: Any) -> None:
        """All that the graph adds starts at zero, so the model's output is the old one's."""
        if "text" not in model.decoder.stacks or not model.encoder.uses_graphs:
            raise UserError(
                "--init-text-from needs --decoders both, or --encoder-integration anchored. "
                "For a text-only model, use --finetune-from-model."
            )
        own = model.state_dict()
        text_side = {name for name in own if _TEXT_SIDE.match(name) and not name.endswith(".slopes")}
        for name in sorted(text_side | self.weights.keys()):
            if name not in own or name not in self.weights or own[name].shape != self.weights[name].shape:
                raise UserError(
                    f"{self.checkpoint.path} does not fit this model or these dictionaries: see its {name}."
                )
        model.load_state_dict(own | self.weights)
        # Graph symbols stand beside the source's, whose embeddings may have any size by now.
        nodes = model.encoder.embed_nodes.table.weight
        nodes.data *= model.encoder.embed_tokens.weight.detach().std() / nodes.detach().square().mean().sqrt()
        if model.encoder.uses_anchors:
            model.encoder.anchored.switch_off()
        for weight in model.decoder.stacks["graph"].norm.parameters() if "graph" in model.decoder.stacks else ():
            torch.nn.init.zeros_(weight)


def _is_plain(config: dict[str, Any]) -> bool:
    paired = ("embed_dim", "attention_heads", "normalize_before")
    unusual = (
        "no_scale_embedding",
        "no_token_positional_embeddings",
        "cross_self_attention",
        "adaptive_softmax_cutoff",
    )
    return (
        config.get("activation_fn") in ACTIVATIONS
        and all(config.get(f"encoder_{name}") == config.get(f"decoder_{name}") for name in paired)
        and not any(map(config.get, (*unusual, "no_decoder_final_norm")))
    )
