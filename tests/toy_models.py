"""Untrained models and random batches, for tests below the level of commands."""

import random
from types import SimpleNamespace

import numpy as np
import torch
from corpora import random_amr

import fairseq_amr.register  # noqa: F401
from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.data.vocabulary import GraphVocabulary
from fairseq_amr.graphs.amr import parse_penman

from fairseq.data import Dictionary, data_utils  # isort: skip
from fairseq.models import MODEL_DATACLASS_REGISTRY, MODEL_REGISTRY  # isort: skip

TRANSFORMER = {
    "encoder_embed_dim": 16,
    "encoder_attention_heads": 4,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_ffn_embed_dim": 24,
    "decoder_ffn_embed_dim": 24,
    "graph_ffn_embed_dim": 20,
}
VARIANTS = {
    "mha-both": {},
    "direct-both": {"encoder_integration": "direct"},
    "none-both": {"encoder_integration": "none"},
    "mha-graph": {"decoders": "graph"},
    "direct-graph": {"encoder_integration": "direct", "decoders": "graph"},
    "none-graph": {"encoder_integration": "none", "decoders": "graph"},
    "text": {"decoders": "text"},
    "anchored-text": {"encoder_integration": "anchored", "decoders": "text"},
    "anchored-both": {"encoder_integration": "anchored"},
    **{arch: {"arch": arch} for arch in ("cgru", "amr_bilstm_gat", "dual2seq")},
}

DICTIONARY = Dictionary()
for word in ["boy", "tree", "little", "and", "New", *(f"w{number}" for number in range(70))]:
    DICTIONARY.add_symbol(word)
_LABELS = ["go-02", "want-01", ":ARG0", ":ARG1", ":ARG2", ":mod", ":polarity", "-", ":op1", '"New York"']
VOCABULARY = GraphVocabulary.learn(_LABELS, DICTIONARY.symbols, "amr", None)
TASK = SimpleNamespace(source_dictionary=DICTIONARY, target_dictionary=DICTIONARY, graph_vocabulary=VOCABULARY)


def build(variant, seed=0, accelerated=True, **changes):
    """In eval mode, with every weight random: zero biases and unit gains would hide mistakes."""
    torch.manual_seed(seed)
    arch, settings = "amr_transformer_tiny", {**TRANSFORMER, **VARIANTS[variant], **changes}
    if "arch" in settings:
        arch, settings = settings["arch"], {"encoder_embed_dim": 16, "hidden_size": 12, "graph_encoder_layers": 2}
    config = MODEL_DATACLASS_REGISTRY[arch](**settings, max_source_positions=300, max_target_positions=300)
    model = MODEL_REGISTRY[arch].build_model(config, SimpleNamespace(**vars(TASK), accelerates=accelerated)).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.15 * torch.randn_like(weight)
    return model


def examples(count, seed=0, concepts=(1, 9)):
    rng = random.Random(seed)

    def sentence():
        return torch.tensor([rng.randrange(4, len(DICTIONARY)) for _ in range(rng.randrange(12))] + [2])

    return [
        SimpleNamespace(
            source=sentence(), target=sentence(), graph=parse_penman(random_amr(rng, rng.randint(*concepts)))
        )
        for _ in range(count)
    ]


def anchors_of(item):
    """[pieces, 2] random anchors, the same each time."""
    rng, labels = random.Random(len(item.source)), item.graph.labels if item.graph else []
    nodes = [0, *(number for number, label in enumerate(labels, 1) if not label.startswith(":"))]
    return np.array([(node := rng.choice(nodes), node and rng.randrange(1, 5)) for _ in item.source])


def batch(items, left_pad=True):
    sources, targets = [item.source for item in items], [item.target for item in items]
    return {
        "id": torch.arange(len(items)),
        "ntokens": sum(map(len, targets)),
        "target": data_utils.collate_tokens(targets, 1, 2),
        "net_input": {
            "src_tokens": data_utils.collate_tokens(sources, 1, 2, left_pad=left_pad),
            "src_lengths": torch.tensor(list(map(len, sources))),
            "prev_output_tokens": data_utils.collate_tokens(targets, 1, 2, move_eos_to_beginning=True),
            "graphs": GraphBatch(
                [np.array(VOCABULARY.encode(item.graph)) for item in items],
                [anchors_of(item).ravel() for item in items],
            ),
        },
    }


def logits(model, items, **options):
    padded = model(**batch(items, **options)["net_input"])[0]
    return [row[: len(item.target)] for row, item in zip(padded, items, strict=True)]
