"""Worker processes start without importing the libraries again, which takes seconds."""

import os
import re
import subprocess

import pytest
from commands import BIN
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
def test_workers_import_no_library_again(workspace, command):
    program, *flags = command.split()
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([BIN / program, *flags], cwd=workspace, env=environment, capture_output=True, check=True)
    assert len(re.findall(rb"\| +numpy\.linalg\n", done.stderr)) == 1
