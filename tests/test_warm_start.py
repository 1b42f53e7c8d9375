"""--init-text-from."""

import pytest
import torch
from commands import refused, run, train_under_hydra
from corpora import PLUGIN, SMALL_MODEL, STOCK_MODEL, TRAIN

PRE_NORM = "--encoder-normalize-before --decoder-normalize-before --share-all-embeddings"
GROW = f"fairseq-train bin {TRAIN} --arch amr_transformer_tiny --init-text-from"


def scores(checkpoint, folder):
    found = run(f"fairseq-generate bin {PLUGIN} --path {checkpoint} --score-reference --num-workers 0", folder)
    return [float(lines[0][0]) for lines in found.lines("H").values()]


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (f"{SMALL_MODEL} --decoders text", ""),
        (f"{SMALL_MODEL} --decoders text", "--encoder-integration anchored --decoders text"),
        (STOCK_MODEL, ""),
        (f"{STOCK_MODEL} {PRE_NORM}", ""),
    ],
    ids=["ours", "anchored", "post", "pre"],
)
def test_the_first_step_is_the_old_model_and_later_ones_read_graphs(binarized, tmp_path, model, flags):
    run(f"fairseq-train bin {TRAIN} {model} --max-update 15 --save-dir {tmp_path}/old", binarized)
    old = tmp_path / "old/checkpoint_last.pt"
    run(f"{GROW} {old} {flags} --lr 1e-20 --max-update 1 --save-dir {tmp_path}/same", binarized)
    run(f"{GROW} {old} {flags} --max-update 5 --save-dir {tmp_path}/grown", binarized)
    expected = scores(old, binarized)
    old.unlink()
    assert scores(tmp_path / "same/checkpoint_last.pt", binarized) == pytest.approx(expected, abs=1e-5)
    grown = tmp_path / "grown/checkpoint_last.pt"
    assert scores(grown, binarized) != scores(f"{grown} --graph-control empty", binarized)


def test_a_model_with_graphs_is_refused(trained):
    assert "is neither" in refused(f"{GROW} amr/checkpoint_last.pt --no-save", trained)


def test_a_flag_of_sacrebleu_leaves_the_architecture_implied(trained):
    flags = "--init-text-from amr/checkpoint_last.pt --sacrebleu-tokenizer char --no-save"
    assert "is neither" in refused(f"fairseq-train bin {TRAIN} {flags}", trained)


def test_a_transformer_trained_under_hydra_gives_every_weight(binarized, tmp_path):
    stack = {"layers": 1, "embed_dim": 32, "ffn_embed_dim": 48, "attention_heads": 2, "normalize_before": True}
    config = {
        "task": {"_name": "translation", "data": str(binarized / "bin")},
        "model": {"_name": "transformer", "encoder": stack, "decoder": stack, "activation_fn": "gelu"},
        "criterion": {"_name": "cross_entropy"},
    }
    train_under_hydra(config, tmp_path)
    old = tmp_path / "checkpoint_last.pt"
    run(f"{GROW} {old} --lr 1e-20 --max-update 1 --save-dir {tmp_path}/same", binarized)
    assert scores(tmp_path / "same/checkpoint_last.pt", binarized) == pytest.approx(scores(old, binarized), abs=1e-5)
    run(f"fairseq-amr export {old} --data bin --output {tmp_path}/model --tokenizer none", binarized)
    translated = run(f"fairseq-amr translate {tmp_path}/model --input test.en --max-len-b 4", binarized).out
    assert (
        translated.splitlines()
        == run(f"fairseq-generate bin {PLUGIN} --path {old} --max-len-b 4", binarized).translations
    )


def test_checkpoints_from_before_hydra_are_read_and_missing_weights_are_named(binarized, tmp_path):
    run(f"fairseq-train bin {TRAIN} {STOCK_MODEL} --max-update 2 --save-dir {tmp_path}", binarized)
    state = torch.load(tmp_path / "checkpoint_last.pt", weights_only=False)
    state["args"] = state.pop("cfg")["model"]
    del state["args"]._name, state["task_state"]
    torch.save(state, tmp_path / "old.pt")
    run(f"{GROW} {tmp_path}/old.pt --lr 1e-20 --max-update 1 --save-dir {tmp_path}/same", binarized)
    expected = scores(tmp_path / "checkpoint_last.pt", binarized)
    assert scores(tmp_path / "same/checkpoint_last.pt", binarized) == pytest.approx(expected, abs=1e-5)
    state["args"].encoder_layers = 2
    torch.save(state, tmp_path / "old.pt")
    assert "encoder.text.layers.1" in refused(f"{GROW} {tmp_path}/old.pt --no-save", binarized)
