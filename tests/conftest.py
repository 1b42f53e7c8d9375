import os

# Two test processes share the machine, and tiny models gain nothing from threads.
os.environ["OMP_NUM_THREADS"] = "1"
# A process that has asked the CUDA driver for its GPUs cannot hand them to its forks.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import shutil

import pytest
from commands import run
from corpora import PREFIXES, SMALL_MODEL, TRAIN, write_corpus


@pytest.fixture(scope="session")
def binarized(tmp_path_factory):
    """Raw files, and the folder `bin` made from them by the stock route. Tests only read it."""
    folder = tmp_path_factory.mktemp("binarized")
    write_corpus(folder)
    run(f"fairseq-preprocess {PREFIXES} --joined-dictionary", folder)
    run(f"fairseq-amr binarize {PREFIXES} --workers 1", folder)
    return folder


@pytest.fixture(scope="session")
def trained(binarized):
    """Adds the briefly trained models `amr` and `text`."""
    for name, flags in (("amr", ""), ("text", "--decoders text")):
        run(f"fairseq-train bin {TRAIN} {SMALL_MODEL} --max-update 120 --save-dir {name} {flags}", binarized)
    return binarized


@pytest.fixture
def workspace(binarized, tmp_path):
    """A copy to change."""
    shutil.copytree(binarized, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.pt"))
    return tmp_path
