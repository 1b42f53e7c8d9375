"""Several processes on one machine's loopback."""

import re
import sys

import pytest
import torch
from commands import BIN, run, run_installed
from corpora import PLUGIN, SMALL_MODEL, TRAIN, lines_of

import fairseq_amr.register  # noqa: F401

# With plain gradient steps a difference in the gradient shows; Adam would normalize it away.
EXACT = f"bin {TRAIN} {SMALL_MODEL} --dropout 0 --graph-dropout 0 --optimizer sgd --lr 0.3 --max-tokens 600"
TWO_PROCESSES = (
    f"torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {{port}} {BIN}/fairseq-train {EXACT} "
    "--cpu --distributed-backend gloo --ddp-backend legacy_ddp"
)


@pytest.fixture
def port():
    import socket

    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize(
    "flags",
    ["", "--drop-graph-prob 1 --ddp-backend pytorch_ddp --find-unused-parameters"],
    ids=["graphs", "only placeholders, under torch's DDP"],
)
def test_two_processes_resume_and_match_one_with_twice_the_batch(binarized, tmp_path, port, flags):
    batches = run(f"fairseq-train {EXACT} --max-epoch 1 --no-save", binarized)
    assert int(re.search(r'"train_num_updates": "(\d+)"', batches.out + batches.err)[1]) % 2, "the last step is uneven"
    run(f"fairseq-train {EXACT} {flags} --update-freq 2 --max-epoch 2 --save-dir {tmp_path}/one", binarized)
    for epochs in (1, 2):
        command = f"{TWO_PROCESSES.format(port=port)} {flags} --max-epoch {epochs} --save-dir {tmp_path}/two"
        run_installed(command, binarized)
    one, two = (torch.load(tmp_path / name / "checkpoint_last.pt")["model"] for name in ("one", "two"))
    torch.testing.assert_close(two, one, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("flags", ["--num-shards 3 --shard-id {}", "--distributed-world-size 3 --distributed-rank {}"])
def test_decoding_shards_are_disjoint_and_complete(trained, flags):
    command = f"fairseq-generate bin {PLUGIN} --path amr/checkpoint_last.pt --batch-size 4 --num-workers 0"
    ids = [number for shard in range(3) for number in run(f"{command} {flags.format(shard)}", trained).lines("D")]
    assert sorted(ids) == list(range(len(lines_of(trained / "test.en"))))


def test_data_workers_started_by_spawn(binarized, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import multiprocessing\nfrom fairseq_cli.train import cli_main\n"
        "if __name__ == '__main__':\n    multiprocessing.set_start_method('spawn', force=True)\n    cli_main()\n"
    )
    short = f"{EXACT} --max-update 2 --disable-validation --save-dir"
    run_installed(f"{sys.executable} {script} {short} {tmp_path}/spawned --num-workers 1", binarized)
    run(f"fairseq-train {short} {tmp_path}/plain", binarized)
    torch.testing.assert_close(
        *(torch.load(tmp_path / name / "checkpoint_last.pt")["model"] for name in ("spawned", "plain"))
    )
