"""The weights of fairseq's own transformer under our names."""

import re

import torch
from torch import Tensor

_STOCK_NAMES = [
    (r"^encoder\.layer_norm", "encoder.text.norm"),
    (r"^decoder\.layer_norm", "decoder.stacks.text.norm"),
    (r"^encoder\.layers", "encoder.text.layers"),
    (r"^decoder\.layers", "decoder.stacks.text.layers"),
    (r"self_attn_layer_norm", "self_norm"),
    (r"encoder_attn_layer_norm", "memory_norm"),
    (r"final_layer_norm", "feed_forward_norm"),
    (r"self_attn\.[qkv]_proj", "self_attention.query_key_value"),
    (r"self_attn\.out_proj", "self_attention.output"),
    (r"encoder_attn\.q_proj", "memory_attention.query"),
    (r"encoder_attn\.[kv]_proj", "memory_attention.key_value"),
    (r"encoder_attn\.out_proj", "memory_attention.output"),
    (r"fc1\.", "feed_forward.expand."),
    (r"fc2\.", "feed_forward.output."),
]
# Markers, and the dead copies that fairseq 0.12.2 keeps.
_STOCK_LEFTOVER = re.compile(r"version$|_float_tensor$|layers\.\d+\.(in_proj|out_proj|fc1|fc2)_(weight|bias)$")


def renamed(stock: dict[str, Tensor]) -> dict[str, Tensor]:
    stock = dict(stock)
    for name in [name for name in stock if "_attn.in_proj_" in name]:  # fairseq's older releases fused these
        for part, weight in zip("qkv", stock.pop(name).chunk(3), strict=True):
            stock[name.replace("in_proj_", f"{part}_proj.")] = weight
    parts: dict[str, list[Tensor]] = {}
    # Fused projections are queries, then keys, then values.
    for name in sorted(stock, key=lambda name: ("k_proj" in name) + 2 * ("v_proj" in name)):
        if not _STOCK_LEFTOVER.search(name):
            ours = name
            for pattern, replacement in _STOCK_NAMES:
                ours = re.sub(pattern, replacement, ours)
            parts.setdefault(ours, []).append(stock[name])
    return {name: torch.cat(weights) for name, weights in parts.items()}
