"""Anchors, the anchored model and its control."""

import json
import math
import random
import shutil
from xml.etree import ElementTree

import pytest
from commands import ROOT, refused, run
from corpora import (
    PLUGIN,
    PREFIXES,
    SMALL_MODEL,
    TRAIN,
    blocks_of,
    lines_of,
    stored_rows,
    write_blocks,
    write_corpus,
    write_lines,
)

import fairseq_amr
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.graphs.anchors import find_anchors
from fairseq_amr.graphs.records import record_from_text
from fairseq_amr.text.lines import composed

ANCHORED = f"{SMALL_MODEL} --encoder-integration anchored --decoders text"


def anchored(sentence, record):
    graph = record_from_text(record).parse("amr")
    return [
        (graph.labels[node], sentence[start:end], start)
        for node, (start, end) in sorted(find_anchors(sentence, graph).items())
    ]


def test_concepts_find_their_words():
    city = '(c / city :name (n / name :op1 "New" :op2 "York"))'
    graph = f"(r / run-02 :polarity - :ARG0 (m / man :mod (h / he)) :path {city})"
    assert [pair[:2] for pair in anchored("His men aren't running to New York.", graph)] == [
        ("run-02", "running"), ("-", "n't"), ("man", "men"), ("he", "His"), ('"New"', "New"), ('"York"', "York")
    ]  # fmt: skip
    assert [pair[1] for pair in anchored("我喜欢猫", "(x / 喜欢-01 :ARG0 (w / 我) :ARG1 (m / 猫))")] == [
        "喜欢",
        "我",
        "猫",
    ]


def test_a_repeated_word_takes_the_node_whose_parent_is_nearest():
    graph = "(s / see-01 :ARG1 (c / cat :mod (o / old)) :ARG0 (d / dog :mod (o2 / old)))"
    assert [start for label, _, start in anchored("old dogs see old cats", graph) if label == "old"] == [13, 0]


def test_alignment_marks_come_first_whatever_the_tokenization():
    record = "# ::tok It does n't ( really ) work .\n(f / function-01~e.6 :polarity -~e.2 :ARG0 (i / it))"
    assert [pair[1] for pair in anchored("It doesn't (really) work.", record)] == ["work", "n't", "It"]


@pytest.mark.parametrize("flags", ["--vocab-size 30", "--vocab-size 600", "--vocab-size 100 --moses"])
def test_every_word_of_a_tree_gets_its_own_pieces(tmp_path, flags):
    rng = random.Random(0)
    words = ["Hund", "İyi", "ọ̀rọ̀", "แมว", "猫", "می\u200cروم", "😀", "the", "the", ",", "3.5", "R&D"]
    sentences = [rng.choices(words, k=rng.randint(1, 9)) for _ in range(60)]
    sentences = [[composed(word) for word in sentence] for sentence in sentences]
    for language in ("en", "de"):
        write_lines(tmp_path / f"train.{language}", map(" ".join, sentences))
    trees = [
        [f"{n}\t{word}\t_\tX\t_\t_\t{n - 1 and rng.randint(1, n - 1)}\tdep\t_\t_" for n, word in enumerate(sentence, 1)]
        for sentence in sentences
    ]
    write_blocks(tmp_path / "train.en.conllu", map("\n".join, trees))
    run(f"fairseq-amr prepare -s en -t de --trainpref train --destdir bin --graph-format conllu {flags}", tmp_path)
    folder = DataFolder.open(tmp_path / "bin")
    rows = zip(stored_rows(folder.text("train", "en")), stored_rows(folder.anchors("train")), strict=True)
    for (tokens, anchors), tree in zip(rows, trees, strict=True):
        graph, nodes = record_from_text("\n".join(tree)).parse("conllu"), anchors[::2]
        in_order = sorted(graph.placing.token_of, key=graph.placing.token_of.get)
        assert list(dict.fromkeys(nodes)) == [*(node + 1 for node in in_order), 0]
        for node in in_order:
            own = [token for token, owner in zip(tokens, nodes, strict=True) if owner == node + 1]
            assert "".join(folder.anchoring.spelling.text(own).split()) == graph.labels[node][1:-1]
    assert json.loads(run("fairseq-amr inspect bin --json", tmp_path).out)["splits"]["train"]["anchored"] == 1


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("anchored")
    write_corpus(folder)
    run(f"fairseq-amr prepare {PREFIXES} --vocab-size 60", folder)
    return folder


def test_the_chain_has_the_sentences_words_in_a_row(prepared):
    folder = DataFolder.open(prepared / "bin")
    tokens = [*map(folder.symbol_index.__getitem__, folder.codec.encode("the schönste dog, 猫")), 2]
    row, anchors = folder.anchoring.chain(tokens)
    graph = folder.vocabulary.decode(row)
    assert graph.labels[::2] == ["the", "schönste", "dog", ",", "猫"] and len(set(graph.labels[1::2])) == 1
    assert graph.edges == [(node, node + 1) for node in range(8)]
    assert list(dict.fromkeys(anchors[::2])) == [1, 3, 5, 7, 9, 0]


@pytest.mark.filterwarnings("ignore:.*length limit")
@pytest.mark.parametrize("flags", ["", "--graph-control chain", "--decoders both"])
def test_every_way_to_translate_finds_the_same_anchors(prepared, tmp_path, flags):
    run(f"fairseq-train bin {TRAIN} {ANCHORED} {flags} --max-update 40 --save-dir {tmp_path}", prepared)
    checkpoint, search = tmp_path / "checkpoint_last.pt", "--max-len-b 12 --num-workers 0"
    run(f"fairseq-amr export {checkpoint} --data bin --output {tmp_path}/model", prepared)

    def scores(result):
        return [float(found[0][0]) * math.log(2) for found in result.lines("H").values()]

    generate = f"fairseq-generate bin {PLUGIN} --path {checkpoint} {search}"
    expected = pytest.approx(scores(run(generate, prepared)), abs=2e-4)
    assert scores(run(f"{generate} --graph-control empty", prepared)) != expected
    lines, graphs = lines_of(prepared / "test.en"), blocks_of(prepared / "test.amr")
    found = fairseq_amr.Translator.load(tmp_path / "model").search(lines, graphs, max_len_a=0, max_len_b=12)
    assert [result.translations[0].score for result in found] == expected
    translate = f"fairseq-amr translate {tmp_path}/model --input test.en --graphs test.amr --nbest 2 --max-len-b 12"
    assert [float(line.split("\t")[1]) for line in run(translate, prepared).out.splitlines()[::2]] == expected
    typed = "".join(f"{line}\t{graph.rpartition(chr(10))[2]}\n" for line, graph in zip(lines, graphs, strict=True))
    assert scores(run(f"fairseq-interactive bin {PLUGIN} --path {checkpoint} {search}", prepared, typed)) == expected


def test_inspect_counts_and_draws_anchors(prepared, tmp_path):
    in_file = json.loads(run("fairseq-amr inspect test.amr --json", prepared).out)["anchored"]
    assert (
        0.5 < in_file == json.loads(run("fairseq-amr inspect bin --json", prepared).out)["splits"]["test"]["anchored"]
    )
    sentence, record = lines_of(prepared / "test.en")[0], blocks_of(prepared / "test.amr")[0]
    for number, source in enumerate(["test.amr", "bin --split test"]):
        run(f"fairseq-amr inspect {source} --draw 1 --output {tmp_path}/{number}.svg", prepared)
        texts = ElementTree.parse(tmp_path / f"{number}.svg").iterfind(".//{*}text")
        drawn = [text.text for text in texts if "italic" in text.get("style")]
        assert sorted(drawn) == sorted(word for _, word, _ in anchored(sentence, record))


def test_an_older_folder_says_how_to_get_anchors(tmp_path):
    shutil.copytree(ROOT / "tests/formats/2/bin", tmp_path / "bin")
    assert "Rebuild with: fairseq-amr prepare" in refused(f"fairseq-train bin {TRAIN} {ANCHORED}", tmp_path)
    plan = run("fairseq-amr experiment bin --output runs --dry-run", tmp_path).out
    assert "has no anchors" in plan and "shuffled, seed 3" in plan
