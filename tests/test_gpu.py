"""The commands on a GPU, or on a pretended one where there is none."""

import re
import warnings

import pretend_gpu
import pytest
import torch
from commands import attempt, logged, run
from corpora import PLUGIN, PREFIXES, SMALL_MODEL, TRAIN, write_corpus

SETUP = None if torch.cuda.is_available() else pretend_gpu.switch_on
RECURRENT = "--encoder-embed-dim 16 --hidden-size 16 --graph-encoder-layers 1"


def on_gpu(command, cwd):
    result = attempt(command, cwd, setup=SETUP)
    assert result.code == 0, result.err[-3000:]
    return result


def best_scores(result):
    return [float(hypotheses[0][0]) for hypotheses in result.lines("H").values()]


@pytest.mark.parametrize(
    ("training", "decoding"),
    [
        (f"{SMALL_MODEL} --fp16 --fp16-init-scale 1", "--fp16"),
        (f"{SMALL_MODEL} --optimizer muon --bf16", "--precision int8 --print-alignment"),
        (f"--arch amr_bilstm_gat {RECURRENT}", "--sampling --nbest 5"),
        (f"{SMALL_MODEL} --encoder-integration anchored --decoders text --bf16", "--no-repeat-ngram-size 3"),
        (f"{SMALL_MODEL} --encoder-integration anchored --decoders text --swap-phrases 1", ""),
    ],
    ids=["fp16", "bf16", "fp32", "anchored", "swapped"],
)
def test_training_resumes_and_its_model_decodes(binarized, tmp_path, training, decoding):
    train = f"fairseq-train bin {TRAIN} {training} --distributed-world-size 1 --save-dir {tmp_path} --max-update"
    assert "CUDA enviroments" in on_gpu(f"{train} 1", binarized).err  # fairseq's spelling
    assert "Loaded checkpoint" in on_gpu(f"{train} 3", binarized).err
    generate = f"fairseq-generate bin {PLUGIN} --path {tmp_path}/checkpoint_last.pt --max-len-b 5 --num-workers 0"
    assert len(on_gpu(f"{generate} {decoding}", binarized).translations) == len(run(generate, binarized).translations)


def report_waits():
    if SETUP:
        return pretend_gpu.switch_on(reports_waits=True)
    warnings.simplefilter("always")
    return torch.cuda.set_sync_debug_mode("warn")


@pytest.mark.parametrize("flags", ["--bf16", "--encoder-integration anchored --optimizer muon --consistency 1 --bf16"])
def test_a_training_step_seldom_waits_for_the_gpu(binarized, flags):
    train = f"fairseq-train bin {TRAIN} {SMALL_MODEL} {flags} --distributed-world-size 1 --no-save --disable-validation"
    results = [attempt(f"{train} --max-update {updates}", binarized, setup=report_waits) for updates in (2, 4)]
    assert not any(result.code for result in results), results[0].err[-3000:]
    fewer, more = (result.err.count(pretend_gpu.WAIT_WARNING) for result in results)
    assert 0 < (more - fewer) / 2 <= 10


@pytest.mark.skipif(bool(SETUP), reason="autocast needs a real GPU")
@pytest.mark.parametrize("precision", ["--fp16 --fp16-init-scale 4", "--bf16", "--amp"])
@pytest.mark.parametrize(
    "flags", ["", "--encoder-integration anchored --decoders text --optimizer muon --consistency 1"]
)
def test_half_precision_learns_what_a_cpu_learns(binarized, precision, flags):
    train = f"fairseq-train bin {TRAIN} {SMALL_MODEL} {flags} --dropout 0 --graph-dropout 0 --max-update 30 --no-save"
    results = on_gpu(f"{train} {precision} --distributed-world-size 1", binarized), run(f"{train} --cpu", binarized)
    found, expected = (float(logged(each, "valid_loss")[-1]) for each in results)
    assert found == pytest.approx(expected, rel=0.05)


def test_beam_search_finds_what_it_finds_on_a_cpu(trained):
    generate = f"fairseq-generate bin {PLUGIN} --path amr/checkpoint_last.pt --max-len-b 15 --num-workers 0"
    found, expected = on_gpu(generate, trained), run(f"{generate} --cpu", trained)
    assert found.translations == expected.translations
    assert best_scores(found) == pytest.approx(best_scores(expected), abs=1e-3)


def test_an_experiment_keeps_its_batch_size_on_a_node_with_several_gpus(tmp_path):
    write_corpus(tmp_path)
    run(f"fairseq-amr prepare {PREFIXES} --vocab-size 200 --no-moses", tmp_path)
    plan = run("fairseq-amr experiment bin --output runs --seeds 1 --systems text --dry-run", tmp_path).out
    train = re.search("^fairseq-train.*", plan, re.MULTILINE)[0]
    result = on_gpu(f"{train} --max-update 1 --no-save --disable-validation --num-workers 0", tmp_path)
    assert "training on 1 devices" in result.err
