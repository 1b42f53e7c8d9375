"""Mistakes with fairseq's own commands end in one message."""

import shutil

import pytest
from commands import ROOT, installed, refused
from corpora import PLUGIN

GENERATE = f"fairseq-generate bin {PLUGIN} --num-workers 0"
TRAIN = f"fairseq-train bin {PLUGIN} --arch amr_transformer_tiny --optimizer muon --max-update 1"


@pytest.fixture
def stored(tmp_path):
    shutil.copytree(ROOT / "tests/formats/1", tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (GENERATE, "--path required"),
        (f"{GENERATE} --path nothing.pt", "not found: nothing.pt"),
        (f"{GENERATE} --path model", "model is a folder"),
        (f"{GENERATE} --path test.en", "test.en is damaged, or is not"),
        (f"{GENERATE} --path checkpoint.pt --beam 0", "--beam"),
        (TRAIN, "--max-tokens"),
        (f"{TRAIN} --max-tokens 500 --dropout 30", "between 0 and 1"),
        (f"{TRAIN} --max-tokens 500 --adam-betas 0.9", "--adam-betas"),
    ],
)
def test_wrong_flags(stored, command, message):
    assert message in refused(command, stored)


@pytest.mark.parametrize("name", ["checkpoint.pt", "bin/test.en-de.de.bin", "bin/test.en-de.de.idx", "bin/dict.de.txt"])
def test_a_cut_file_is_named(stored, name):
    (stored / name).write_bytes((stored / name).read_bytes()[:4])
    assert name.rpartition(".")[0] in refused(f"{GENERATE} --path checkpoint.pt", stored)


def test_development_mode_keeps_the_traceback(stored, monkeypatch):
    monkeypatch.setenv("PYTHONDEVMODE", "1")
    assert "Traceback" in installed(GENERATE, stored).communicate()[1]
