"""--init-text-from."""

import pytest
from commands import refused, run
from corpora import PLUGIN, SMALL_MODEL, STOCK_MODEL, TRAIN

PRE_NORM = "--encoder-normalize-before --decoder-normalize-before --share-all-embeddings"
GROW = f"fairseq-train bin {TRAIN} --arch amr_transformer_tiny --init-text-from"


def scores(checkpoint, folder):
    found = run(f"fairseq-generate bin {PLUGIN} --path {checkpoint} --score-reference --num-workers 0", folder)
    return [float(lines[0][0]) for lines in found.lines("H").values()]


@pytest.mark.parametrize(
    "model", [f"{SMALL_MODEL} --decoders text", STOCK_MODEL, f"{STOCK_MODEL} {PRE_NORM}"], ids=["ours", "post", "pre"]
)
def test_the_first_step_is_the_old_model_and_later_ones_read_graphs(binarized, tmp_path, model):
    run(f"fairseq-train bin {TRAIN} {model} --max-update 15 --save-dir {tmp_path}/old", binarized)
    old = tmp_path / "old/checkpoint_last.pt"
    run(f"{GROW} {old} --lr 1e-20 --max-update 1 --save-dir {tmp_path}/same", binarized)
    run(f"{GROW} {old} --max-update 5 --save-dir {tmp_path}/grown", binarized)
    expected = scores(old, binarized)
    old.unlink()
    assert scores(tmp_path / "same/checkpoint_last.pt", binarized) == pytest.approx(expected, abs=1e-5)
    grown = tmp_path / "grown/checkpoint_last.pt"
    assert scores(grown, binarized) != scores(f"{grown} --graph-control empty", binarized)


def test_a_model_with_graphs_is_refused(trained):
    assert "is neither" in refused(f"{GROW} amr/checkpoint_last.pt --no-save", trained)
