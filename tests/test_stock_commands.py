"""The plugin through fairseq's own commands."""

import re
import shutil

import pytest
import torch
from commands import logged, refused, run, run_installed, train_under_hydra
from corpora import OPTIMIZE, PLUGIN, PREFIXES, SMALL_MODEL, STOCK_MODEL, TRAIN, lines_of, write_corpus, write_lines

GENERATE = f"fairseq-generate bin {PLUGIN} --num-workers 0 --path"
AMR, TEXT = "amr/checkpoint_last.pt", "text/checkpoint_last.pt"


def weights(path):
    import fairseq_amr.register  # noqa: F401

    return torch.load(path)["model"]


@pytest.fixture(scope="module")
def plain(trained):
    return run(f"{GENERATE} {AMR}", trained)


def test_console_scripts_work_from_any_folder_without_noise(trained, plain):
    result = run_installed(f"{GENERATE} {AMR}", trained)
    assert result.translations == plain.translations
    assert "BLEU4 = " in result.out
    assert "Warning" not in result.err and "tensorboardX" not in result.out


def test_batching_does_not_change_translations(trained, plain):
    assert run(f"{GENERATE} {AMR} --batch-size 1", trained).translations == plain.translations


def test_nbest_is_sorted(trained, plain):
    found = run(f"{GENERATE} {AMR} --nbest 3", trained)
    assert found.translations == plain.translations
    for hypotheses in found.lines("H").values():
        scores = [float(score) for score, _ in hypotheses]
        assert len(scores) == 3 and scores == sorted(scores, reverse=True)


def test_an_ensemble_of_one_model_twice_is_that_model(trained, plain):
    assert run(f"{GENERATE} {AMR}:{AMR}", trained).translations == plain.translations
    assert len(run(f"{GENERATE} {TEXT}:{AMR}", trained).translations) == len(plain.translations)


def test_sampling_from_the_top_word_is_greedy(trained):
    sampled = run(f"{GENERATE} {AMR} --sampling --sampling-topk 1 --beam 2 --nbest 2", trained)
    assert sampled.translations == run(f"{GENERATE} {AMR} --beam 1", trained).translations


def test_prefix_is_forced(trained):
    found = run(f"{GENERATE} {AMR} --prefix-size 4", trained).translations
    assert [line.split()[:4] for line in found] == [line.split()[:4] for line in lines_of(trained / "test.de")]


@pytest.mark.parametrize("flags", ["", "--score-reference"])
def test_alignments_point_into_the_source(trained, flags):
    found = run(f"{GENERATE} {AMR} --print-alignment {flags}", trained)
    sources, links = lines_of(trained / "test.en"), found.lines("A")
    assert len(links) == len(sources)
    for source, output, [[line]] in zip(sources, found.translations, links.values(), strict=True):
        pairs = [tuple(map(int, pair.split("-"))) for pair in line.split()]
        assert [target for _, target in pairs] == list(range(len(output.split())))
        assert all(0 <= word < len(source.split()) for word, _ in pairs)


def test_beam_scores_equal_score_reference(trained, plain, workspace):
    write_lines(workspace / "test.de", plain.translations)
    prefixes = "-s en -t de --testpref test --destdir bin"
    run(f"fairseq-preprocess {prefixes} --srcdict bin/dict.en.txt --tgtdict bin/dict.de.txt", workspace)
    scored = run(f"{GENERATE} {trained / AMR} --score-reference", workspace)
    expected = [float(found[0][0]) for found in plain.lines("H").values()]
    assert [float(found[0][0]) for found in scored.lines("H").values()] == pytest.approx(expected, abs=1e-4)


def test_default_limit_grows_with_the_source_and_is_reported(binarized, tmp_path):
    run(f"fairseq-train bin {TRAIN} {SMALL_MODEL} --max-update 1 --save-dir {tmp_path}", binarized)
    found = run(f"{GENERATE} {tmp_path}/checkpoint_last.pt --beam 1", binarized)
    lengths = [len(scores[0][0].split()) - 1 for scores in found.lines("P").values()]
    assert lengths == [2 * (len(line.split()) + 1) + 200 for line in lines_of(binarized / "test.en")]
    assert "reached the output length limit" in found.out + found.err


def test_validate_repeats_the_last_validation(trained):
    result = run(f"fairseq-validate bin {PLUGIN} --path {AMR} --max-tokens 600 --log-format json", trained)
    import fairseq_amr.register  # noqa: F401

    expected = torch.load(trained / AMR)["extra_state"]["val_loss"]
    assert float(re.findall(r'"valid_loss": "(.*?)"', result.out)[-1]) == pytest.approx(expected, abs=2e-3)


def test_hydra_train_takes_presets(binarized, tmp_path):
    config = {
        "common": {"user_dir": "fairseq_amr"},
        "task": {"_name": "amr_translation", "data": str(binarized / "bin")},
        "model": {"_name": "amr_transformer_tiny", "encoder_integration": "direct", "encoder_layers": 1},
        "criterion": {"_name": "amr_label_smoothed_cross_entropy"},
    }
    train_under_hydra(config, tmp_path)
    saved = weights(tmp_path / "checkpoint_last.pt")
    assert saved["encoder.embed_tokens.weight"].size(1) == 128
    assert not any("integration" in name or "encoder.text.layers.1" in name for name in saved)
    assert run(f"{GENERATE} {tmp_path}/checkpoint_last.pt --max-len-b 3", binarized).translations


@pytest.mark.parametrize("flags", ["", "--bf16"])
def test_resumed_training_equals_an_unbroken_run(binarized, tmp_path, flags):
    train = f"fairseq-train bin {TRAIN} {SMALL_MODEL} --drop-graph-prob 0.3 --num-workers 1 {flags}"
    run(f"{train} --max-update 20 --save-dir {tmp_path}/whole", binarized)
    for updates in (9, 20):
        run(f"{train} --max-update {updates} --save-dir {tmp_path}/parts", binarized)
    whole, parts = (weights(tmp_path / name / "checkpoint_last.pt") for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, atol=0, rtol=0)


def test_validation_bleu_is_generates_bleu_and_its_checkpoints_load(trained, tmp_path):
    result = run(
        f"fairseq-train bin {TRAIN} {SMALL_MODEL} --finetune-from-model {AMR} --max-epoch 2 --eval-bleu "
        f"--best-checkpoint-metric bleu --maximize-best-checkpoint-metric --save-dir {tmp_path}",
        trained,
    )
    for epoch, bleu in enumerate(logged(result, "valid_bleu"), 1):
        generated = run(f"{GENERATE} {tmp_path}/checkpoint{epoch}.pt --gen-subset valid --scoring sacrebleu", trained)
        assert float(re.search(r"BLEU = (\S+)", generated.out)[1]) == pytest.approx(float(bleu), abs=0.01)
    assert epoch == 2


@pytest.mark.parametrize("criterion", ["cross_entropy", "label_smoothed_cross_entropy --label-smoothing 0.1"])
def test_stock_criterions_train(binarized, criterion):
    command = f"fairseq-train bin {PLUGIN} {OPTIMIZE} {SMALL_MODEL} --criterion {criterion} --max-epoch 3 --no-save"
    losses = list(map(float, logged(run(command, binarized), "valid_loss")))
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("task", ["amr_translation", "translation"])
def test_a_stock_transformer_needs_no_sidecars(workspace, task):
    for sidecar in workspace.glob("bin/*graph*"):
        sidecar.unlink()
    run(f"fairseq-train bin {TRAIN} {STOCK_MODEL} --task {task} --max-update 2", workspace)
    assert "encoder.layers.0.fc1_weight" not in weights(workspace / "checkpoints/checkpoint_last.pt")
    assert run(f"{GENERATE} checkpoints/checkpoint_last.pt --task {task} --max-len-b 4", workspace).translations


def test_fairseq_works_on_the_folder_without_the_plugin(binarized, tmp_path):
    bleu = "--eval-bleu --eval-bleu-args '{\"max_len_b\": 4}'"
    run(f"fairseq-train bin {OPTIMIZE} {STOCK_MODEL} {bleu} --max-update 2 --save-dir {tmp_path}", binarized)
    assert run(f"fairseq-generate bin --path {tmp_path}/checkpoint_last.pt --max-len-b 4", binarized).translations


def test_a_stock_transformer_joins_an_ensemble(trained, tmp_path):
    run(f"fairseq-train bin {TRAIN} {STOCK_MODEL} --max-update 2 --save-dir {tmp_path}", trained)
    assert run(f"{GENERATE} {AMR}:{tmp_path}/checkpoint_last.pt --max-len-b 9", trained).translations


def test_missing_sidecars_name_the_command_that_builds_them(trained, tmp_path):
    write_corpus(tmp_path)
    run(f"fairseq-preprocess {PREFIXES} --joined-dictionary", tmp_path)
    assert "fairseq-amr binarize -s en -t de" in refused(f"fairseq-train bin {TRAIN} {SMALL_MODEL}", tmp_path)
    assert "fairseq-amr binarize -s en -t de" in refused(f"{GENERATE} {trained / AMR}", tmp_path)
    assert run(f"{GENERATE} {trained / TEXT}", tmp_path).translations


@pytest.mark.parametrize(("language", "side"), [("en", "source"), ("de", "target")])
def test_another_dictionary_of_the_same_size_is_refused(trained, workspace, language, side):
    entries = lines_of(workspace / f"bin/dict.{language}.txt")
    write_lines(workspace / f"bin/dict.{language}.txt", [entries[1], entries[0], *entries[2:]])
    assert f"another {side} dictionary" in refused(f"{GENERATE} {trained / TEXT}", workspace)
    resume = f"fairseq-train bin {TRAIN} {SMALL_MODEL} --decoders text --restore-file {trained / TEXT} --max-update 121"
    assert f"another {side} dictionary" in refused(resume, workspace)


def test_another_graph_dictionary_is_refused(trained, workspace):
    graphs = workspace / "train.amr"
    graphs.write_text(graphs.read_text().replace("see-01", "see-02"))
    run(f"fairseq-amr binarize {PREFIXES} --overwrite", workspace)
    assert "another graph dictionary" in refused(f"{GENERATE} {trained / AMR}", workspace)


def test_a_test_set_without_references_in_its_own_folder(trained, plain, tmp_path):
    write_corpus(tmp_path)
    prefixes = "-s en -t de --testpref test --destdir bin"
    run(f"fairseq-preprocess {prefixes} --only-source --srcdict {trained}/bin/dict.en.txt", tmp_path)
    shutil.copy(trained / "bin/dict.de.txt", tmp_path / "bin")
    run(f"fairseq-amr binarize {prefixes} --graph-dict {trained}/bin", tmp_path)
    assert run(f"{GENERATE} {trained / AMR}", tmp_path).translations == plain.translations


def test_length_filtering_keeps_graphs_in_step(trained, plain):
    found = run(f"{GENERATE} {AMR} --max-source-positions 9 --skip-invalid-size-inputs-valid-test", trained)
    kept = found.lines("D")
    assert 0 < len(kept) < len(plain.translations)
    for number, [[score, _]] in kept.items():
        assert float(score) == pytest.approx(float(plain.lines("D")[number][0][0]), abs=1e-4)


def test_shards_several_validation_sets_and_separate_dictionaries(tmp_path):
    write_corpus(tmp_path)
    write_corpus(tmp_path / "more", seed=2, train=20)
    first = "-s en -t de --trainpref train --validpref dev,test --destdir bin"
    second = "-s en -t de --trainpref more/train --destdir bin2"
    run(f"fairseq-preprocess {first}", tmp_path)
    run(f"fairseq-preprocess {second} --srcdict bin/dict.en.txt --tgtdict bin/dict.de.txt", tmp_path)
    for prefixes in (first, second):
        run(f"fairseq-amr binarize {prefixes}", tmp_path)
    train = f"fairseq-train bin:bin2 {TRAIN} {SMALL_MODEL} --max-epoch 2 --no-save"
    result = run(f"{train} --valid-subset valid,valid1", tmp_path)
    assert len(logged(result, "valid1_accuracy")) == len(logged(result, "valid_accuracy")) == 2
    first_epoch, both = map(int, logged(result, "train_num_updates"))
    assert both - first_epoch < first_epoch
    assert len(logged(run(f"{train} --combine-val", tmp_path), "valid_loss")) == 2


def test_graph_control_defaults_to_the_checkpoints(trained, tmp_path):
    run(
        f"fairseq-train bin {TRAIN} {SMALL_MODEL} --max-update 5 --graph-control shuffled --save-dir {tmp_path}",
        trained,
    )
    command = f"{GENERATE} {tmp_path}/checkpoint_last.pt --score-reference"
    default, shuffled, none, empty = (
        run(f"{command} {flag and '--graph-control'} {flag}", trained).lines("H")
        for flag in ("", "shuffled", "none", "empty")
    )
    assert default == shuffled != none != empty != default


def test_dropping_every_graph_is_training_on_empty_graphs(binarized, tmp_path):
    train = f"fairseq-train bin {TRAIN} {SMALL_MODEL} --max-update 3"
    run(f"{train} --drop-graph-prob 1 --save-dir {tmp_path}/dropped", binarized)
    run(f"{train} --graph-control empty --save-dir {tmp_path}/empty", binarized)
    torch.testing.assert_close(*(weights(tmp_path / name / "checkpoint_last.pt") for name in ("dropped", "empty")))


def test_a_flag_of_sacrebleu_chooses_that_scorer(trained):
    generate = f"{GENERATE} amr/checkpoint_last.pt --sacrebleu-tokenizer char"
    scores = [run(command, trained).out.splitlines()[-1] for command in (generate, f"{generate} --scoring sacrebleu")]
    assert scores[0] == scores[1] and "BLEU" in scores[0]
