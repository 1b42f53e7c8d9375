"""What a model is, read from settings in any of the forms in which fairseq holds them."""

import argparse
import dataclasses
from typing import Any

from fairseq.models import ARCH_CONFIG_REGISTRY, ARCH_MODEL_REGISTRY, MODEL_DATACLASS_REGISTRY
from fairseq.models.transformer import TransformerModel
from fairseq.models.transformer.transformer_config import DecoderConfig, EncDecBaseConfig, QuantNoiseConfig
from omegaconf import OmegaConf

from fairseq_amr.errors import UserError
from fairseq_amr.models.base import PackedModel
from fairseq_amr.models.habits import TransformerHabits
from fairseq_amr.modules.integration import ANCHORED
from fairseq_amr.registry import UnknownName

# They say how a model was made or is run, and not what it is.
NOT_STORED = {"init_text_from", "checkpoint_activations", *TransformerHabits.__dataclass_fields__}
# Two models can differ in these and still have weights of the same names and shapes.
_UNSEEN_IN_WEIGHTS = [
    *("encoder_attention_heads", "activation_fn", "post_norm", "untie_embeddings", "untie_output"),
    *("decoder_attention_heads", "encoder_normalize_before", "decoder_normalize_before", "no_scale_embedding"),
    *("positions", "source_prefix", "source_suffix", "target_prefix"),
    *("encoder_integration", "graph_network", "graph_encoder_layers"),
]


def as_dict(settings: Any) -> dict[str, Any]:
    if OmegaConf.is_config(settings):
        settings = OmegaConf.to_container(settings, resolve=True, enum_to_str=True)
    return dict(settings if isinstance(settings, dict) else vars(settings))


def flat_model_config(settings: Any) -> dict[str, Any]:
    """With its architecture under `_name`, and that architecture's defaults for what it leaves out."""
    config = as_dict(settings)
    arch = config["_name"] = config.get("_name") or config.get("arch")
    if arch in MODEL_DATACLASS_REGISTRY:
        return vars(MODEL_DATACLASS_REGISTRY[arch]()) | config
    # Under Hydra, fairseq's transformer is built from nested groups. The flat settings beside them are stale.
    for group, kind in (("encoder", EncDecBaseConfig), ("decoder", DecoderConfig), ("quant_noise", QuantNoiseConfig)):
        if isinstance(config.get(group), dict):
            config |= {f"{group}_{name}": value for name, value in vars(kind(**config.pop(group))).items()}
    if ARCH_MODEL_REGISTRY.get(arch) is TransformerModel:
        completed = argparse.Namespace(**config)
        ARCH_CONFIG_REGISTRY[arch](completed)
        return vars(completed)
    return config


def portable_config(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that shape the model, and none of the paths and other flags that fairseq stores with them."""
    arch = config["_name"]
    kind = ARCH_MODEL_REGISTRY.get(arch)
    if kind is None:
        raise UnknownName(f"There is no architecture '{arch}'. If an extension defines it, name it with --user-dir.")
    if issubclass(kind, PackedModel):
        names = {field.name for field in dataclasses.fields(MODEL_DATACLASS_REGISTRY[arch])} - NOT_STORED
        return {name: value for name, value in config.items() if name in names}
    if kind is not TransformerModel:
        raise UserError(f"A model folder holds one of this plugin's models or fairseq's transformer, not '{arch}'.")
    parser = argparse.ArgumentParser()
    kind.add_args(parser)
    names = {action.dest for action in parser._actions} | {"max_source_positions", "max_target_positions"}
    # The other strings are paths.
    texts = ("activation_fn", "adaptive_softmax_cutoff")
    return {
        name: value
        for name, value in config.items()
        if name in names and (isinstance(value, int | float) or (name in texts and value))
    }


def first_difference(one: dict[str, Any], other: dict[str, Any]) -> str | None:
    """A setting that makes two flat configurations different models, though their weights may fit each other."""
    is_ours = "decoders" in one
    for name in _UNSEEN_IN_WEIGHTS:
        is_idle = (is_ours and name in NOT_STORED) or (
            name in _UNSEEN_IN_WEIGHTS[-3:] and not (reads_graphs(one) or reads_graphs(other))
        )
        if name in one and name in other and not is_idle and str(one[name]) != str(other[name]):
            return f"--{name.replace('_', '-')} is {one[name]} in one and {other[name]} in the other"
    return None


def reads_graphs(config: dict[str, Any]) -> bool:
    if config.get("encoder_integration") == ANCHORED:
        return True
    return str(config.get("decoders")) != "text" and config.get("graph_network") != "none"
