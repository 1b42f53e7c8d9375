"""A command gets the checkpoint that was meant, or stops."""

import pytest
import torch
from commands import attempt, refused, run
from corpora import PLUGIN, SMALL_MODEL, STOCK_MODEL, TRAIN

import fairseq_amr.register  # noqa: F401

TEXT = f"fairseq-train bin {TRAIN} {SMALL_MODEL} --decoders text"


def saved(path):
    return torch.load(path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--finetune-from-model text", "is a folder"),
        ("--restore-file text/nothing.pt", "does not exist"),
        ("--finetune-from-model text/checkpoint_last.pt --encoder-attention-heads 2", "--encoder-attention-heads is 4"),
        ("--finetune-from-model text/checkpoint_last.pt --activation-fn gelu", "--activation-fn is relu"),
    ],
)
def test_training_never_starts_from_another_model_than_the_one_named(trained, tmp_path, flags, message):
    assert message in refused(f"{TEXT} {flags} --max-update 1 --save-dir {tmp_path}", trained)


@pytest.mark.parametrize("end", ["--max-epoch 3", "--force-anneal 2 --lr-shrink 0.1 --stop-min-lr 1e-5"])
def test_the_last_epochs_are_saved_whatever_the_interval(binarized, tmp_path, end):
    result = run(f"{TEXT} {end} --save-interval 50 --save-dir {tmp_path}", binarized)
    trained_epochs = (result.out + result.err).count("end of epoch")
    assert saved(tmp_path / "checkpoint_last.pt")["extra_state"]["train_iterator"]["epoch"] == trained_epochs + 1


def test_export_takes_the_newest_run_in_a_folder(binarized, tmp_path):
    run(f"{TEXT} --max-epoch 4 --save-dir {tmp_path}", binarized)
    afresh = "--reset-optimizer --reset-dataloader --reset-meters --reset-lr-scheduler --save-interval 2"
    run(f"{TEXT} --max-epoch 2 {afresh} --save-dir {tmp_path}", binarized)
    export = f"fairseq-amr export {tmp_path} --data bin --output {tmp_path}/out.pt"
    assert "holds 1 different" in refused(f"{export} --last 2", binarized)
    run(f"{export} --last 1", binarized)
    torch.testing.assert_close(saved(tmp_path / "out.pt")["model"], saved(tmp_path / "checkpoint_last.pt")["model"])


@pytest.mark.parametrize("plugin", [PLUGIN, ""])
def test_no_setting_in_a_checkpoint_runs_as_code(binarized, tmp_path, plugin):
    run(f"fairseq-train bin {TRAIN} {STOCK_MODEL} --max-update 1 --save-dir {tmp_path}", binarized)
    state = saved(tmp_path / "checkpoint_last.pt")
    state["cfg"]["model"].adaptive_softmax_cutoff = f"open({str(tmp_path / 'mark')!r}, 'w').close()"
    torch.save(state, tmp_path / "changed.pt")
    result = attempt(f"fairseq-generate bin {plugin} --path {tmp_path}/changed.pt", binarized)
    assert "was not run as code" in result.err and not (tmp_path / "mark").exists()


@pytest.mark.parametrize("precision", ["", "--bf16"])
def test_muon_takes_the_layers_matrices_and_no_table(binarized, tmp_path, precision):
    train = f"fairseq-train bin {TRAIN} {SMALL_MODEL} --untie-output --encoder-ffn-embed-dim 320 --optimizer muon"
    run(f"{train} {precision} --max-update 1 --save-dir {tmp_path}", binarized)
    state = saved(tmp_path / "checkpoint_last.pt")
    orthogonalized = [
        each["momentum"] for each in state["last_optimizer_state"]["state"].values() if "momentum" in each
    ]
    tables = ("embed_tokens.weight", "table.weight", "output_projection.weight")
    matrices = [weight for name, weight in state["model"].items() if weight.ndim == 2 and not name.endswith(tables)]
    assert sorted(each.shape for each in orthogonalized) == sorted(each.shape for each in matrices)
