"""`import`, and training on from a model folder."""

import json
import random
import shutil

import pytest
import torch
from commands import ROOT, refused, run
from corpora import PLUGIN, PREFIXES, SMALL_MODEL, TRAIN, lines_of, stored_rows, stored_text, write_corpus, write_lines

import fairseq_amr
import fairseq_amr.register
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.models.model_folder import ModelFolder
from fairseq_amr.search.generator import Generator

tiny_pretrained = pytest.importorskip("tiny_pretrained")

IMPORT = "fairseq-amr import original -s en -t de --output base"
GENERATE = f"fairseq-generate bin {PLUGIN} --num-workers 0 --score-reference --path"


@pytest.mark.parametrize("family", tiny_pretrained.FAMILIES)
def test_pieces_logits_and_greedy_output_are_those_of_transformers(tmp_path, family):
    original, tokenizer = tiny_pretrained.build(family, tmp_path / "original")
    assert "cc-by-4.0" in run(IMPORT, tmp_path).err
    folder = ModelFolder.open(tmp_path / "base")
    model, translator, data = folder.load(), fairseq_amr.Translator.load(tmp_path / "base"), folder.data
    theirs = tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})
    shared = [
        (ours, theirs[symbol]) for ours, symbol in enumerate(data.source_symbols) if symbol in theirs and ours != 1
    ]
    our_rows, their_rows = map(list, zip(*shared, strict=True))
    their_row = dict(shared)
    prefix = {"marian": ">>deu<< ", "t5": "the old dog : ", "t5.1": "the old dog : "}.get(family, "")
    for english, german in zip([*tiny_pretrained.ENGLISH[:3], "the dog . " * 20], tiny_pretrained.GERMAN, strict=False):
        english = english.strip()
        inputs = tokenizer(prefix + english, text_target=german, return_tensors="pt")
        source, target = (
            [*(data.symbol_index[piece] for piece in data.subwords.split(line, is_target)), 2]
            for line, is_target in ((english, False), (german, True))
        )
        labels = inputs.labels[0].tolist()
        lead = len(model.decoder.prefix) - 1
        assert [their_row[token] for token in target] == labels[lead : lead + len(target)]
        with torch.no_grad():
            expected = original(**inputs).logits[0, lead:][: len(target)]
            found = model(torch.tensor([source]), None, torch.tensor([target]).roll(1))[0][0]
        torch.testing.assert_close(found[:, our_rows], expected[:, their_rows], atol=2e-4, rtol=2e-4)

        start = [labels[-1] if family == "mbart" else original.config.decoder_start_token_id, *labels[:lead]]
        limits = {
            "min_new_tokens": 6,
            "max_new_tokens": 6,
            "forced_eos_token_id": None,
            "decoder_start_token_id": start[0],
        }
        greedy = original.generate(inputs.input_ids, decoder_input_ids=torch.tensor([start]), **limits)[0, len(start) :]
        generator = Generator(
            [model], folder.target_dictionary, beam_size=1, min_len=6, max_len_b=6, reports_cuts=False
        )
        [[best]] = generator.generate([model], {"net_input": {"src_tokens": torch.tensor([source])}})
        rows = [their_row.get(token) for token in best["tokens"].tolist()[:6]]
        assert rows == [row if row in their_rows else None for row in greedy.tolist()]
    with pytest.warns(UserWarning):
        assert translator.translate([english], max_len_b=3, max_len_a=0) != [""]


@pytest.mark.parametrize(
    ("family", "changes", "flags", "message"),
    [
        ("nllb", {}, "-t qaa", "no one tag for the language 'qaa'"),
        ("marian", {}, "-s fr", "translates en into gem"),
        ("t5", {}, "-t yo", "--prefix"),
        ("t5", {"relative_attention_max_distance": 64}, "", "reach 64"),
        ("bart", {"decoder_attention_heads": 2}, "", "another number of heads"),
        ("bart", {"model_type": "pegasus"}, "", "'pegasus' cannot be imported"),
        ("bart", {"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}, "", "cannot be loaded"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(tmp_path, family, changes, flags, message):
    tiny_pretrained.build(family, tmp_path / "original")
    config = tmp_path / "original/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    (tmp_path / "original/code.py").write_text(f"open({str(tmp_path / 'mark')!r}, 'w')")
    assert message in refused(f"{IMPORT} {flags}", tmp_path)
    assert not (tmp_path / "base").exists() and not (tmp_path / "mark").exists()


@pytest.fixture(scope="module", params=["t5", "marian", "bart"])
def imported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    tiny_pretrained.build(request.param, folder / "original")
    run(IMPORT, folder)
    write_corpus(folder)
    run(f"fairseq-amr prepare {PREFIXES} --model base", folder)
    return folder


def test_any_target_comes_back_exactly_under_a_models_tokenizer(imported, tmp_path):
    rng = random.Random(0)
    words = [
        "der",
        "Hund",
        "Việt",
        "ọ̀rọ̀",
        "ไม่รู้",
        "می\u200cروم",
        "猫が",
        "…",
        "x²",
        "a\u00a0b",
        "",
        "▁",
        "</s>",
        "<0x41>",
        "😀",
    ]
    lines = [f"{' '.join(rng.choices(words, k=6))}." for _ in range(100)]
    for split, own in (("train", lines[:80]), ("test", [*lines[80:], "ქართული"])):
        for language in ("en", "de"):
            write_lines(tmp_path / f"{split}.{language}", own)
    run(f"fairseq-amr prepare --model {imported}/base --trainpref train --testpref test --destdir bin", tmp_path)
    assert stored_text(tmp_path / "bin", "test", "de") == own
    data = DataFolder.open(tmp_path / "bin")
    assert not any(3 in row for language in ("en", "de") for row in stored_rows(data.text("test", language)))
    assert data.subwords.is_byte_level or data.subwords.split("Việt", True) == ["▁Việt"]


def scores(checkpoint, folder):
    return [float(lines[0][0]) for lines in run(f"{GENERATE} {checkpoint}", folder).lines("H").values()]


def test_training_starts_from_exactly_the_models_output(imported, tmp_path):
    run(f"fairseq-amr export base --data bin --output {tmp_path}/base.pt", imported)
    expected = pytest.approx(scores(tmp_path / "base.pt", imported), abs=1e-4)
    starts = ["--finetune-from-model base", "--init-text-from base"]
    starts.append("--init-text-from base --encoder-integration anchored --decoders text")
    for number, start in enumerate(starts):
        run(f"fairseq-train bin {TRAIN} {start} --lr 1e-20 --max-update 1 --save-dir {tmp_path}/{number}", imported)
        assert scores(tmp_path / f"{number}/checkpoint_last.pt", imported) == expected


@pytest.mark.parametrize("flags", ["", "--lr 0"], ids=["learns", "learns nothing"])
def test_an_experiment_fine_tunes_and_keeps_the_untouched_model_unless_it_is_beaten(tmp_path, flags):
    tiny_pretrained.build("t5", tmp_path / "original")
    run(IMPORT, tmp_path)
    write_corpus(tmp_path)
    run(f"fairseq-amr prepare {PREFIXES} --model base --graph-format none", tmp_path)
    quick = f"--lr 0.02 --max-epoch 6 --max-tokens 400 --warmup-updates 2 --dropout 0 --num-workers 0 {flags}"
    run(f"fairseq-amr experiment bin --output runs --seeds 1 --generate-flags='--max-len-b 20' {quick}", tmp_path)
    summary = json.loads((tmp_path / "runs/results.json").read_text())
    assert [row["name"] for row in summary["systems"]] == ["untouched", "text"]
    assert summary["exported"].startswith("untouched" if flags else "text")
    assert ModelFolder.open(tmp_path / "runs/model").origin.licence == "cc-by-4.0"


@pytest.mark.parametrize("route", ["prepare", "fairseq-preprocess"])
def test_an_exported_model_is_trained_on_with_new_text(binarized, tmp_path, route):
    shutil.copytree(binarized, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.pt"))
    if route == "prepare":
        run(f"fairseq-amr prepare {PREFIXES} --destdir old --vocab-size 100", tmp_path)
    else:
        (tmp_path / "bin").rename(tmp_path / "old")
    shutil.rmtree(tmp_path / "bin", ignore_errors=True)
    run(f"fairseq-train old {TRAIN} {SMALL_MODEL} --max-update 30 --save-dir first", tmp_path)
    run("fairseq-amr export first/checkpoint_last.pt --data old --output base --tokenizer none", tmp_path)
    write_lines(tmp_path / "train.de", [f"{line} Ωmega" for line in lines_of(tmp_path / "train.de")])
    run(f"fairseq-amr prepare {PREFIXES} --model base", tmp_path)
    assert stored_text(tmp_path / "bin", "train", "de") == lines_of(tmp_path / "train.de")
    train = f"fairseq-train bin {TRAIN} --finetune-from-model base --lr 1e-20 --max-update 1"
    assert "another model" in refused(f"{train} --encoder-attention-heads 2", tmp_path)
    run(train, tmp_path)
    run("fairseq-amr export checkpoints --data bin --output again", tmp_path)
    inputs = "--input test.en --graphs test.amr --beam 1 --max-len-b 9"
    assert (
        run(f"fairseq-amr translate again {inputs}", tmp_path).out
        == run(f"fairseq-amr translate base {inputs}", tmp_path).out
    )


def test_an_experiment_continues_a_model_that_reads_graphs(tmp_path):
    shutil.copytree(ROOT / "tests/formats/3/model", tmp_path / "base")
    write_corpus(tmp_path)
    run(f"fairseq-amr prepare {PREFIXES} --model base", tmp_path)
    quick = "--lr 0.01 --max-epoch 30 --max-tokens 600 --warmup-updates 2 --save-interval 30 --validate-interval 30"
    quick += " --num-workers 0 --generate-flags='--max-len-b 25 --num-workers 0'"
    result = run(f"fairseq-amr experiment bin --output runs --seeds 1 {quick}", tmp_path)
    assert "is amr, seed 1. It needs graphs" in result.out
