"""Stored data keeps opening. Each folder in formats/ was written by the release that brought its format version."""

import json
import shutil

import pytest
from commands import ROOT, refused, run
from corpora import PLUGIN, lines_of

every_version = pytest.mark.parametrize("stored", sorted(ROOT.glob("tests/formats/*")), ids=lambda path: path.name)


@every_version
def test_folders_and_checkpoints_give_their_old_translations(stored):
    expected = lines_of(stored / "expected.de")
    assert run(f"fairseq-generate bin {PLUGIN} --path checkpoint.pt", stored).translations == expected
    assert run("fairseq-amr translate model --input test.en --graphs test.amr", stored).out.splitlines() == expected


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
