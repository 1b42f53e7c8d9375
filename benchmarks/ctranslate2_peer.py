"""CTranslate2 on a plain Transformer with random weights."""

import json
import sys
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
import torch
from arithmetic import Work
from harness import timed


def build_model(work: Work, symbols: list[str], folder: Path) -> None:
    config, rng = work.config, np.random.default_rng(0)
    width, ffn_width = config.encoder_embed_dim, config.encoder_ffn_embed_dim
    spec = ctranslate2.specs.TransformerSpec.from_config(work.plain_layers(), config.encoder_attention_heads)

    def linear(part: Any, outputs: int, inputs: int = width) -> None:
        part.weight = rng.standard_normal((outputs, inputs), np.float32) / np.float32(np.sqrt(inputs))
        part.bias = np.zeros(outputs, np.float32)

    def norm(part: Any) -> None:
        part.gamma, part.beta = np.ones(width, np.float32), np.zeros(width, np.float32)

    def attention(part: Any, multiples: tuple[int, ...]) -> None:
        norm(part.layer_norm)
        for projection, multiple in zip(part.linear, multiples, strict=True):
            linear(projection, multiple * width)

    linear(spec.decoder.projection, len(symbols))
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = spec.decoder.projection.weight
    for stack in (spec.encoder, spec.decoder):
        norm(stack.layer_norm)
        for layer in stack.layer:
            attention(layer.self_attention, (3, 1))
            if stack is spec.decoder:
                attention(layer.attention, (1, 2, 1))
            norm(layer.ffn.layer_norm)
            linear(layer.ffn.linear_0, ffn_width)
            linear(layer.ffn.linear_1, width, ffn_width)
    spec.register_source_vocabulary(symbols)
    spec.register_target_vocabulary(symbols)
    spec.validate()
    spec.optimize(None)
    folder.mkdir(parents=True, exist_ok=True)
    spec.save(str(folder))


def fastest(folder: Path, sentences: list[list[str]], one_by_one: bool, **options: int) -> tuple[float, str]:
    """Sentences a second at beam 5 under the setting that wins a trial, and that setting."""
    job = {
        "folder": str(folder),
        "sentences": sentences,
        "one_by_one": one_by_one,
        "cores": torch.get_num_threads(),
        "device": "cuda" if torch.cuda.is_available() else "cpu",
        "options": {"beam_size": 5, **options},
    }
    (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
    run = timed(sys.executable, Path(__file__).with_name("ctranslate2_sweep.py"), folder / "job.json")
    rate, setting = json.loads(run.text.strip().splitlines()[-1])
    return rate, setting
