"""Multiply-adds in the linear layers of each system, and what the processor can do at best."""

import time
from dataclasses import dataclass
from typing import Any

import torch

from fairseq_amr.speed.accelerate import accelerate
from fairseq_amr.speed.frozen import decoding_dtype, freeze


@dataclass(frozen=True)
class Work:
    """`config` is a preset. Lengths are means for one sentence; `nodes` is 0 for a text-only system."""

    config: Any
    vocabulary: int
    source: float
    nodes: float

    def layer(self, squares: int, ffn_width: int) -> float:
        width = self.config.encoder_embed_dim
        return width * (squares * width + 2 * ffn_width)

    @property
    def encoding(self) -> float:
        """All that is done once a sentence, the decoders' keys and values of their memories included."""
        config, square = self.config, self.config.encoder_embed_dim**2
        text = config.encoder_layers * self.layer(4, config.encoder_ffn_embed_dim) + config.decoder_layers * 2 * square
        if not self.nodes:
            return self.source * text
        graph = config.graph_encoder_layers * (self.layer(7, config.graph_ffn_embed_dim) + square) + square
        memory = (4 + 2 * config.graph_decoder_layers) * square
        return self.source * text + self.nodes * graph + (self.source + self.nodes) * memory

    @property
    def decoders(self) -> float:
        config = self.config
        text = config.decoder_layers * self.layer(6, config.decoder_ffn_embed_dim)
        return text + bool(self.nodes) * config.graph_decoder_layers * self.layer(6, config.graph_ffn_embed_dim)

    def sentence(self, decoder_rows: float) -> float:
        return self.encoding + decoder_rows * (self.decoders + self.vocabulary * self.config.encoder_embed_dim)

    def plain_layers(self) -> tuple[int, int]:
        """Encoder and decoder layers of the plain Transformer that does the same work, rounded to whole layers."""
        config = self.config
        decoder = round(self.decoders / self.layer(6, config.decoder_ffn_embed_dim))
        rest = self.encoding / self.source - decoder * 2 * config.encoder_embed_dim**2
        return round(rest / self.layer(4, config.encoder_ffn_embed_dim)), decoder


def peak_multiply_adds(precision: str) -> float:
    """A second's worth, on one large layer with prepared weights. For int8 that includes rounding the input."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    rows = 16384 if device == "cuda" else 1024
    layer = freeze(accelerate(torch.nn.Linear(2048, 2048)).to(device), precision, [])
    x = torch.randn(rows, 2048, device=device)
    x, times = x.to(decoding_dtype(precision, x)), []
    for _ in range(10):
        start = time.perf_counter()
        float(layer(x)[0, 0])
        times.append(time.perf_counter() - start)
    return rows * 2048 * 2048 / min(times)
