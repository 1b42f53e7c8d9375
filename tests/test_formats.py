"""Stored data keeps opening. Each folder in formats/ was written by the release that brought its format version."""

import json
import shutil

import pytest
from commands import ROOT, refused, run
from corpora import PLUGIN, TRAIN, lines_of

every_version = pytest.mark.parametrize("stored", sorted(ROOT.glob("tests/formats/*")), ids=lambda path: path.name)


@every_version
def test_folders_and_checkpoints_give_their_old_translations(stored):
    """Formats 1 and 2 searched less far. Where today's search finds better, theirs must follow among its best."""
    generated = run(f"fairseq-generate bin {PLUGIN} --path checkpoint.pt --nbest 5", stored).lines("D")
    best = [[text for _, text in found] for found in generated.values()]
    translated = run("fairseq-amr translate model --input test.en --graphs test.amr", stored).out.splitlines()
    assert translated == [found[0] for found in best]
    ranks = [found.index(line) for found, line in zip(best, lines_of(stored / "expected.de"), strict=True)]
    assert {line: rank for line, rank in enumerate(ranks, 1) if rank} == ({3: 2, 4: 2} if stored.name == "1" else {})


def test_newer_checkpoints_and_model_folders_are_refused(tmp_path):
    import torch

    import fairseq_amr.register  # noqa: F401

    shutil.copytree(ROOT / "tests/formats/1", tmp_path, dirs_exist_ok=True)
    description, checkpoint = tmp_path / "model/model.json", torch.load(tmp_path / "checkpoint.pt")
    description.write_text(json.dumps({**json.loads(description.read_text()), "format_version": 99}))
    checkpoint["task_state"]["fairseq_amr"]["format_version"] = 99
    torch.save(checkpoint, tmp_path / "checkpoint.pt")
    assert "Upgrade fairseq-amr" in refused("fairseq-amr translate model --no-graphs", tmp_path)
    assert "Upgrade fairseq-amr" in refused(f"fairseq-generate bin {PLUGIN} --path checkpoint.pt", tmp_path)


def test_a_format_1_checkpoint_exports_and_trains_on_as_the_model_it_was(tmp_path):
    """The tiny preset has had a locality bias since format 2."""
    shutil.copytree(ROOT / "tests/formats/1", tmp_path, dirs_exist_ok=True)
    sizes = json.loads((tmp_path / "model/model.json").read_text())["config"]
    flags = [f"--{name.replace('_', '-')} {size}" for name, size in sizes.items() if name.endswith(("_dim", "_layers"))]
    train = f"fairseq-train bin {TRAIN} --arch amr_transformer_tiny {' '.join(flags)} --lr 1e-20 --max-update 1"
    run(f"{train} --finetune-from-model checkpoint.pt", tmp_path)
    for checkpoint in ("checkpoint.pt", "checkpoints/checkpoint_last.pt"):
        run(f"fairseq-amr export {checkpoint} --data bin --output again --overwrite", tmp_path)
        translated = run("fairseq-amr translate again --input test.en --graphs test.amr --nbest 2", tmp_path)
        assert (
            translated.out
            == run("fairseq-amr translate model --input test.en --graphs test.amr --nbest 2", tmp_path).out
        )
