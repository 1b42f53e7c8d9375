"""Kills and full disks."""

import random
import time

import pytest
import tiny_parsers
import torch
from commands import attempt, full_at, refused, run, started
from corpora import SMALL_MODEL, TRAIN, contents, write_lines

import fairseq_amr.register  # noqa: F401
from fairseq_amr.data.staging import finish_commit


def kill_when(is_time, command, cwd, delay=0.0):
    with started(command, cwd) as (process, _):
        while not is_time() and process.is_alive():
            time.sleep(0.001)
        time.sleep(delay)
        process.kill()


def weights(path):
    return torch.load(path)["model"]


@pytest.mark.parametrize("flags", ["", "--optimizer muon --lr-scheduler trapezoid --warmup-updates 3 --bf16"])
def test_training_that_is_killed_or_runs_out_of_disk_ends_as_an_unbroken_run(binarized, tmp_path, flags):
    train = f"fairseq-train bin {TRAIN} {SMALL_MODEL} {flags} --max-epoch 8 --save-interval-updates 2 --save-dir"
    run(f"{train} {tmp_path}/whole", binarized)
    broken, rng = tmp_path / "broken", random.Random(0)
    kill_when((broken / "checkpoint1.pt").exists, f"{train} {broken}", binarized)
    assert "Is the disk full?" in refused(f"{train} {broken}", binarized, setup=full_at(300_000))
    kill_when((broken / "checkpoint3.pt").exists, f"{train} {broken}", binarized, rng.random() / 10)
    kill_when((broken / "checkpoint_last.pt.tmp").exists, f"{train} {broken}", binarized)
    assert all(map(weights, broken.glob("*.pt")))
    run(f"{train} {broken}", binarized)
    whole, resumed = (weights(tmp_path / name / "checkpoint_last.pt") for name in ("whole", "broken"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_an_export_that_fails_leaves_the_old_model_or_the_new(trained, tmp_path):
    def export(name, output, flags="--overwrite --tokenizer none"):
        return f"fairseq-amr export {name}/checkpoint_last.pt --data bin --output {tmp_path / output} {flags}"

    run(export("amr", "new"), trained)
    run(export("text", "model"), trained)
    model, old, new = tmp_path / "model", contents(tmp_path / "model"), contents(tmp_path / "new")
    assert "too large" in refused(export("amr", "model"), trained, setup=full_at(50_000))
    assert contents(model) == old
    for moment in (".staging/files/dict*", ".staging/files/model*", ".committed"):
        kill_when(lambda moment=moment: any(model.glob(moment)), export("amr", "model"), trained)
        run(f"fairseq-amr translate {model} --no-graphs --max-len-b 2", trained, "a")
        finish_commit(model)
        assert contents(model) in (old, new)
    run(export("amr", "model"), trained)
    assert contents(model) == new and not list(model.glob(".*"))


def test_parsing_carries_on_after_a_full_disk(tmp_path):
    write_lines(tmp_path / "text", [f"dog {number} sees cat" for number in range(200)])
    tiny_parsers.build_spacy_model(tmp_path / "parser")
    parse = "fairseq-amr parse --parser parser --input text --batch-size 2"
    assert attempt(f"{parse} --output trees", tmp_path, setup=full_at(10_000)).code == 1
    assert not (tmp_path / "trees").exists()
    run(f"{parse} --output trees", tmp_path)
    assert (tmp_path / "trees").read_text() == run(parse, tmp_path).out
