"""Worker processes start without importing the libraries again, which takes seconds."""

import re

import pytest
from commands import run_installed
from corpora import PREFIXES, SMALL_MODEL, TRAIN


@pytest.mark.parametrize(
    "command",
    [
        f"fairseq-amr prepare {PREFIXES}-prepared --workers 2",
        f"fairseq-preprocess {PREFIXES}-stock --workers 2",
        f"fairseq-train bin {TRAIN} {SMALL_MODEL} --max-update 1 --no-save --num-workers 1",
    ],
    ids=["prepare", "preprocess", "train"],
)
def test_workers_import_no_library_again(workspace, command, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    assert len(re.findall(r"\| +numpy\.linalg\n", run_installed(command, workspace).err)) == 1
