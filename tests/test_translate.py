"""Export, translate, the Python interface and fairseq-interactive."""

import json
import math
import re
import shutil
import sys
import unicodedata
from unittest import mock

import penman
import pytest
import safetensors.torch
import tiny_parsers
import torch
from commands import attempt, refused, run, run_installed
from corpora import (
    PLUGIN,
    PREFIXES,
    SMALL_MODEL,
    STOCK_MODEL,
    TRAIN,
    blocks_of,
    lines_of,
    write_blocks,
    write_corpus,
    write_lines,
)

import fairseq_amr
from fairseq_amr.speed.cpu import products

TRANSLATE = "fairseq-amr translate model --input test.en"
PAIR = "(v / see-01 :ARG0 (a / dog) :ARG1 (b / {}))"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A prepared folder of raw text, a run with validation BLEU, and its last checkpoint exported as `model`."""
    folder = tmp_path_factory.mktemp("project")
    write_corpus(folder)
    for path in [*folder.glob("*.en"), *folder.glob("*.de")]:
        write_lines(path, [line.replace(" .", ".").replace(" ,", ",") for line in lines_of(path)])
    run(f"fairseq-amr prepare {PREFIXES} --vocab-size 200", folder)
    schedule = "--max-epoch 24 --validate-interval 8 --save-interval 8 --eval-bleu"
    log = run(f"fairseq-train bin {TRAIN} {SMALL_MODEL} {schedule} --save-dir run", folder)
    (folder / "train.log").write_text(log.out + log.err)
    run("fairseq-amr export run/checkpoint_last.pt --data bin --output model", folder)
    return folder


@pytest.fixture(scope="module")
def expected(project):
    return run(f"{TRANSLATE} --graphs test.amr", project).out.splitlines()


@pytest.fixture(scope="module")
def translator(project):
    return fairseq_amr.Translator.load(project / "model")


def test_validation_generate_and_translate_agree(project):
    generated = run(f"fairseq-generate bin {PLUGIN} --path run/checkpoint_last.pt --gen-subset valid", project)
    translated = run("fairseq-amr translate model --graphs dev.amr", project, (project / "dev.en").read_text()).out
    assert translated.splitlines() == generated.translations
    assert all(line.endswith(".") and " ." not in line and "▁" not in line for line in generated.translations)
    (project / "generated").write_text(generated.out)
    scored = json.loads(run("fairseq-amr score --ref dev.de generated --json", project).out)["systems"][0]["bleu"]
    validation = float(re.findall(r'"valid_bleu": "(.*?)"', (project / "train.log").read_text())[-1])
    assert scored > 10
    assert [validation, float(re.search(r"BLEU = (\S+)", generated.out)[1])] == pytest.approx([scored] * 2, abs=0.006)


def test_remove_bpe_does_not_join_pieces_twice(project, expected):
    command = f"fairseq-generate bin {PLUGIN} --path run/checkpoint_last.pt --remove-bpe sentencepiece"
    assert run(command, project).translations == expected


def test_python_takes_strings_and_penman_graphs(project, translator, expected):
    sentences, graphs = lines_of(project / "test.en"), blocks_of(project / "test.amr")
    assert translator.translate(sentences, graphs) == expected
    assert translator.translate(sentences, map(penman.decode, graphs), batch_size=1) == expected
    assert translator.translate([], []) == []
    with pytest.raises(fairseq_amr.UserError, match="out of step"):
        translator.translate(sentences, graphs[::-1])
    with pytest.raises(fairseq_amr.UserError, match="reads amr graphs"):
        translator.translate(sentences)
    with pytest.warns(UserWarning, match="Graph 1 failed"):
        assert translator.translate(sentences[:1], ["(a / b"]) == translator.translate(sentences[:1], [None])


def test_blank_and_overlong_lines_cost_no_others(project, expected, tmp_path):
    lines, graphs = lines_of(project / "test.en"), blocks_of(project / "test.amr")
    write_lines(tmp_path / "in", [lines[0], "", "dog " * 2000, " \u200b ", *lines[1:]])
    write_blocks(tmp_path / "graphs", [graphs[0], "(d / dog)", *graphs[1:]])
    result = attempt(f"fairseq-amr translate {project}/model --input in --graphs graphs --buffer-size 3", tmp_path)
    assert result.code == 1
    assert result.out.split("\n") == [expected[0], "", "", "", *expected[1:], ""]
    assert "Line 3 is not translated" in result.err


def test_a_cut_translation_is_reported(project):
    assert "Line 1 reached the output length limit" in run(f"{TRANSLATE} --no-graphs --max-len-b 2", project).err


def test_nbest(project, expected):
    rows = [line.split("\t") for line in run(f"{TRANSLATE} --graphs test.amr --nbest 2", project).out.splitlines()]
    assert [text for _, _, text in rows[::2]] == expected
    assert [int(number) for number, _, _ in rows] == sorted([*range(1, len(expected) + 1)] * 2)


@pytest.mark.parametrize("precision", ["bf16", "fp16", "int8"])
def test_lower_precisions_stay_close(project, translator, precision):
    inputs = lines_of(project / "test.en"), blocks_of(project / "test.amr")
    found = fairseq_amr.Translator.load(project / "model", precision).search(*inputs)
    exact = [result.translations[0].score for result in translator.search(*inputs)]
    assert [result.translations[0].score for result in found] == pytest.approx(exact, abs=0.03)


def test_int8_translates_as_fp32_does_with_every_layer_quantized(project, tmp_path):
    wide = "--encoder-embed-dim 256 --encoder-ffn-embed-dim 256 --decoder-ffn-embed-dim 256 --graph-ffn-embed-dim 256"
    schedule = "--lr 0.001 --max-epoch 18 --save-interval 18 --validate-interval 18"
    train = f"fairseq-train bin {TRAIN} {SMALL_MODEL} {wide} {schedule}"
    run(f"{train} --no-save-optimizer-state --save-dir {tmp_path}", project)
    run(f"fairseq-amr export {tmp_path}/checkpoint_last.pt --data bin --output {tmp_path}/model", project)
    exact, rounded = (fairseq_amr.Translator.load(tmp_path / "model", precision) for precision in ("fp32", "int8"))
    inputs = lines_of(project / "test.en"), blocks_of(project / "test.amr")
    with mock.patch("fairseq_amr.speed.frozen.Panels", wraps=products.Panels) as laid_out:
        found = rounded.search(*inputs)
    assert [call.args[2] for call in laid_out.call_args_list].count(True) >= 25
    wanted = exact.search(*inputs)
    assert len({result.text for result in wanted}) >= 10  # a model that ignores its source has only ties to break
    scores = ([result.translations[0].score for result in results] for results in (found, wanted))
    assert next(scores) == pytest.approx(next(scores), abs=0.03)
    assert sum(one.text == other.text for one, other in zip(found, wanted, strict=True)) >= 18


def test_the_plain_model_translates_as_the_accelerated_one(project, expected):
    assert run(f"{TRANSLATE} --graphs test.amr --no-acceleration", project).out.splitlines() == expected


def test_graphs_must_be_given_right_or_waived(project, tmp_path):
    assert "--no-graphs" in refused(TRANSLATE, project)
    assert "out of step" in refused(
        f"{TRANSLATE} --graphs /dev/stdin", project, "\n\n".join(blocks_of(project / "test.amr")[::-1])
    )
    for name in ("tree.conllu", "tree.txt"):
        (tmp_path / name).write_text("1\tdog\t_\t_\t_\t_\t0\troot\t_\t_\n")
        assert "conllu graphs" in refused(f"fairseq-amr translate model --graphs {tmp_path / name}", project, "dog\n")


def test_a_parser_supplies_graphs(project, translator, tmp_path):
    tiny_parsers.build_amrlib_model(tmp_path)
    result = run(f"fairseq-amr translate model --parser {tmp_path} --nbest 2", project, "dog sees cat\ngibberish\n")
    wanted = translator.search(["dog sees cat", "gibberish"], [PAIR.format("cat"), None])
    scores = [float(line.split("\t")[1]) for line in result.out.splitlines()[::2]]
    assert scores == pytest.approx([each.translations[0].score for each in wanted], abs=1e-4)
    assert "Line 2 is translated without a graph" in result.err


def test_interactive_tells_one_sentence_with_two_graphs_apart(project, translator):
    sentences = ["the dog sees the bat.", "the small old dog sees the bat.", "the dog sees the bat.", "the dog."]
    graphs = [PAIR.format("bat-animal"), PAIR.format("bat-animal"), "(b / brown :mod (o / old))", None]
    typed = "".join(f"{sentence}\t{graph or ''}\n" for sentence, graph in zip(sentences, graphs, strict=True))
    command = f"fairseq-interactive bin {PLUGIN} --path run/checkpoint_last.pt --buffer-size 4 --batch-size 2"
    result = run(command, project, typed)
    scores = [float(found[0][0]) * math.log(2) for found in result.lines("D").values()]
    wanted = [each.translations[0] for each in translator.search(sentences, graphs)]
    assert scores == pytest.approx([each.score for each in wanted], abs=1e-5) and abs(scores[0] - scores[2]) > 1e-4
    assert result.translations == [each.text for each in wanted]
    assert "without a graph" in result.out + result.err


@pytest.mark.parametrize(("choice", "epochs"), [("--last 2", [16, 24]), ("--best 3", [8, 16, 24]), ("", [24])])
def test_export_averages(project, tmp_path, choice, epochs):
    import fairseq_amr.register  # noqa: F401

    run(f"fairseq-amr export run {choice} --data bin --output {tmp_path}/model", project)
    states = [torch.load(project / f"run/checkpoint{epoch}.pt")["model"] for epoch in epochs]
    for name, weight in safetensors.torch.load_file(tmp_path / "model/model.safetensors").items():
        torch.testing.assert_close(weight, torch.stack([state[name] for state in states]).mean(0))


def test_a_model_folder_can_move_and_holds_no_paths(project, expected, tmp_path):
    shutil.copytree(project / "model", tmp_path / "moved")
    assert not any(project.name.encode() in path.read_bytes() for path in tmp_path.glob("moved/*"))
    command = f"fairseq-amr translate moved --input {project}/test.en --graphs {project}/test.amr"
    assert run(command, tmp_path).out.splitlines() == expected


@pytest.mark.parametrize("damage", ["deleted", "truncated"])
def test_each_damaged_file_is_named(project, tmp_path, damage):
    for path in project.glob("model/*"):
        shutil.copytree(project / "model", tmp_path, dirs_exist_ok=True)
        copy = tmp_path / path.name
        copy.unlink() if damage == "deleted" else copy.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(fairseq_amr.UserError, match=re.escape(path.name)):
            fairseq_amr.Translator.load(tmp_path)


def test_export_refuses_mistakes(project, trained, tmp_path):
    export = f"fairseq-amr export --tokenizer none --output {tmp_path}/model --data"
    assert "another source dictionary" in refused(f"{export} {trained}/bin run", project)
    assert "different architectures" in refused(f"{export} bin amr/checkpoint1.pt text/checkpoint1.pt", trained)
    assert "not 9" in refused(f"{export} bin run --last 9", project)
    assert "not a fairseq checkpoint" in refused(f"{export} bin test.en", project)
    assert "--overwrite" in refused("fairseq-amr export run --data bin --output model", project)
    assert "other files" in refused("fairseq-amr export run --data bin --output bin --overwrite", project)
    assert not (tmp_path / "model").exists()
    in_place = "--data bin --output run/checkpoint_last.pt --overwrite"
    assert "also an input" in refused(f"fairseq-amr export run/checkpoint_last.pt {in_place}", project)


def test_overwriting_a_model_spares_the_users_files(project, tmp_path):
    shutil.copytree(project / "model", tmp_path, dirs_exist_ok=True)
    (tmp_path / "dict.fr.txt").write_text("mine")
    run(f"fairseq-amr export run --data bin --output {tmp_path} --overwrite", project)
    assert (tmp_path / "dict.fr.txt").read_text() == "mine"


def test_a_loaded_translator_no_longer_needs_its_folder(project, expected, tmp_path):
    shutil.copytree(project / "model", tmp_path / "model")
    translator = fairseq_amr.Translator.load(tmp_path / "model")
    shutil.rmtree(tmp_path / "model")
    assert translator.translate(lines_of(project / "test.en"), blocks_of(project / "test.amr")) == expected


def test_opening_a_model_folder_changes_nothing(project, expected, tmp_path):
    for name in ("linked", "interrupted"):
        shutil.copytree(project / "model", tmp_path / name)
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/model.json").write_text("mine")
    (tmp_path / "linked/.committed").symlink_to(tmp_path / "thesis")
    (tmp_path / "interrupted/.committed").mkdir()
    (tmp_path / "interrupted/dict.de.txt").rename(tmp_path / "interrupted/.committed/dict.de.txt")
    before, inputs = sorted(tmp_path.rglob("*")), (lines_of(project / "test.en"), blocks_of(project / "test.amr"))
    for name in ("linked", "interrupted"):
        assert fairseq_amr.Translator.load(tmp_path / name).translate(*inputs) == expected
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("setting", ["encoder_integration", "decoders", "graph_network", "activation_fn", "gates"])
def test_a_setting_that_is_unknown_here_is_refused(project, tmp_path, setting):
    shutil.copytree(project / "model", tmp_path, dirs_exist_ok=True)
    description = json.loads((tmp_path / "model.json").read_text())
    description["config"][setting] = "gates"
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(fairseq_amr.UserError, match="'gates'"):
        fairseq_amr.Translator.load(tmp_path)


SHARED_USE = """
import multiprocessing, sys, torch, fairseq_amr
from concurrent.futures import ThreadPoolExecutor
from functools import partial

def inherited(lines):
    return translator.translate(lines, [None] * 40)

if __name__ == "__main__":
    torch.set_num_threads(2)
    sys.setswitchinterval(1e-5)
    translator, batches = fairseq_amr.Translator.load("model"), [["the dog sleeps."] * 40] * 4
    found = list(ThreadPoolExecutor(4).map(inherited, batches)) + [inherited(batches[0])]
    sent = partial(translator.translate, graphs=[None] * 40)
    for method, job in (("fork", inherited), ("fork", sent), ("spawn", sent)):
        with multiprocessing.get_context(method).Pool(1) as pool:
            found += pool.map_async(job, batches).get(100)
    print(len(found), len({line for lines in found for line in lines}))
"""


def test_a_translator_serves_threads_and_process_pools(project, tmp_path):
    (tmp_path / "use.py").write_text(SHARED_USE)
    assert run_installed(f"env -u OMP_NUM_THREADS {sys.executable} {tmp_path}/use.py", project).out == "17 1\n"


@pytest.mark.parametrize("model", [SMALL_MODEL, STOCK_MODEL], ids=["ours", "stock"])
def test_the_stock_route_exports_too(binarized, tmp_path, model):
    run(f"fairseq-train bin {TRAIN} {model} --max-update 30 --save-dir {tmp_path}", binarized)
    export = f"fairseq-amr export {tmp_path}/checkpoint_last.pt --data bin --output {tmp_path}/model"
    assert "--tokenizer moses" in refused(export, binarized)
    run(f"{export} --tokenizer none", binarized)
    generated = run(f"fairseq-generate bin {PLUGIN} --path {tmp_path}/checkpoint_last.pt --max-len-b 20", binarized)
    translated = run(
        f"fairseq-amr translate {tmp_path}/model --input test.en --graphs test.amr --max-len-b 20", binarized
    )
    assert translated.out.splitlines() == generated.translations


def test_accents_typed_either_way_give_one_translation(translator):
    sentences = [unicodedata.normalize(form, "the café sees Zoë.") for form in ("NFC", "NFD")]
    graphs = [unicodedata.normalize(form, PAIR.format("café")) for form in ("NFC", "NFD")]
    one, other = (translator.search([sentence], [graph]) for sentence, graph in zip(sentences, graphs, strict=True))
    assert one == other
