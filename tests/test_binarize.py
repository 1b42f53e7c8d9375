import json
import shutil
import sys

import pytest
import sentencepiece
from commands import ROOT, refused, run, run_installed
from corpora import (
    PREFIXES,
    SMALL_MODEL,
    TRAIN,
    blocks_of,
    lines_of,
    stored_graphs,
    write_blocks,
    write_corpus,
    write_lines,
)

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.graphs.records import record_from_text

BINARIZE = f"fairseq-amr binarize {PREFIXES}"
PREPROCESS = f"fairseq-preprocess {PREFIXES} --joined-dictionary"
TRAIN_ONCE = f"fairseq-train bin {TRAIN} {SMALL_MODEL} --max-update 1 --no-save"


def test_sidecars_hold_each_graph_and_leave_the_text_alone(binarized, tmp_path):
    expected = [record_from_text(block).parse("amr") for block in blocks_of(binarized / "train.amr")]
    assert stored_graphs(binarized / "bin", "train") == expected
    write_corpus(tmp_path)
    run(PREPROCESS, tmp_path)
    for path in tmp_path.glob("bin/*"):
        assert path.name == "preprocess.log" or path.read_bytes() == (binarized / "bin" / path.name).read_bytes()


def test_the_script_with_two_workers_writes_the_same_bytes(workspace):
    before = {path: path.read_bytes() for path in workspace.glob("bin/*")}
    assert "--overwrite" in refused(BINARIZE, workspace)
    run_installed(f"{sys.executable} {ROOT}/preprocess/binarize_amr.py {PREFIXES} --workers 2 --overwrite", workspace)
    assert {path: path.read_bytes() for path in workspace.glob("bin/*")} == before


def test_a_broken_graph_keeps_its_place(workspace):
    expected, blocks = stored_graphs(workspace / "bin", "test"), blocks_of(workspace / "test.amr")
    write_blocks(workspace / "test.amr", [blocks[0], blocks[1] + ")", *blocks[2:]])
    assert "test.amr:4 (sentence 2): text is left over" in run(f"{BINARIZE} --overwrite", workspace).err
    found = stored_graphs(workspace / "bin", "test")
    assert found[1].labels == [""] and found[:1] + found[2:] == expected[:1] + expected[2:]


@pytest.mark.parametrize("kind", ["sentencepiece", "subword_nmt"])
def test_labels_are_split_as_the_text_was(tmp_path, kind):
    write_corpus(tmp_path)
    if kind == "sentencepiece":
        sentencepiece.SentencePieceTrainer.train(
            input=tmp_path / "train.en", model_prefix=tmp_path / "spm", vocab_size=45, model_type="bpe", minloglevel=2
        )
        flags, model = "--sentencepiece-model spm.model", sentencepiece.SentencePieceProcessor(f"{tmp_path}/spm.model")
        split = model.encode_as_pieces
    else:
        from subword_nmt import apply_bpe, learn_bpe

        with (tmp_path / "train.en").open() as text, (tmp_path / "codes").open("w") as codes:
            learn_bpe.learn_bpe(text, codes, 15)
        with (tmp_path / "codes").open() as codes:
            flags, model = "--bpe-codes codes", apply_bpe.BPE(codes)

        def split(line):
            return model.process_line(line).split()

    for name in ("train", "dev", "test"):
        write_lines(tmp_path / f"{name}.en", [" ".join(split(line)) for line in lines_of(tmp_path / f"{name}.en")])
    run(PREPROCESS, tmp_path)
    run(f"{BINARIZE} --bpe {kind} {flags}", tmp_path)
    vocabulary = DataFolder.open(tmp_path / "bin").vocabulary
    pieces = [vocabulary.source_symbols.index(piece) for piece in split("mouse")]
    sense = len(vocabulary.source_symbols) + vocabulary.symbols.index("-01")
    assert len(pieces) > 1 and vocabulary.encode_label("mouse-01") == [*pieces, sense, 2]


def test_a_bare_carriage_return_ends_no_line(tmp_path):
    write_corpus(tmp_path)
    write_lines(tmp_path / "test.en", [line.replace(" ", "\r", 1) for line in lines_of(tmp_path / "test.en")])
    run(PREPROCESS, tmp_path)
    assert "0 failed" in run(BINARIZE, tmp_path).err


def test_text_that_was_not_what_fairseq_read_is_refused(workspace):
    lines, blocks = lines_of(workspace / "test.en"), blocks_of(workspace / "test.amr")
    write_lines(workspace / "test.en", lines[::-1])
    write_blocks(workspace / "test.amr", blocks[::-1])
    assert "Line 1 of test.en is not sentence 1" in refused(f"{BINARIZE} --overwrite", workspace)


def test_a_wrong_count_changes_nothing(workspace):
    before = {path: path.read_bytes() for path in workspace.glob("bin/*")}
    write_blocks(workspace / "test.amr", blocks_of(workspace / "test.amr")[1:])
    assert "--match-by-sentence" in refused(f"{BINARIZE} --overwrite", workspace)
    assert {path: path.read_bytes() for path in workspace.glob("bin/*")} == before


def test_stale_sidecars_are_refused_with_a_command_that_mends_them(workspace):
    write_lines(workspace / "train.en", lines_of(workspace / "train.en")[::-1])
    write_blocks(workspace / "train.amr", blocks_of(workspace / "train.amr")[::-1])
    run(f"{PREPROCESS} --srcdict bin/dict.en.txt --destdir new", workspace)
    for path in workspace.glob("new/train.*"):
        shutil.copy(path, workspace / "bin")
    message = refused(TRAIN_ONCE, workspace)
    assert "train.en-de.graph.* is stale" in message
    run(message.split("Rebuild with: ")[1], workspace)
    run(TRAIN_ONCE, workspace)


@pytest.mark.parametrize("damage", ["truncated", "swapped", "deleted"])
def test_damaged_sidecars_are_refused_by_name(workspace, damage):
    sidecar = workspace / "bin/valid.en-de.graph.bin"
    if damage == "truncated":
        sidecar.write_bytes(sidecar.read_bytes()[:-2])
    elif damage == "swapped":
        for ending in ("bin", "idx"):
            shutil.copy(workspace / f"bin/test.en-de.graph.{ending}", sidecar.with_suffix(f".{ending}"))
    else:
        sidecar.unlink()
    assert "valid.en-de.graph" in refused(TRAIN_ONCE, workspace)


def test_a_newer_format_is_refused(workspace):
    path = workspace / "bin/manifest.en-de.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
    assert "Upgrade fairseq-amr" in refused(TRAIN_ONCE, workspace)
