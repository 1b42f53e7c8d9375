"""From a table to a translated document, and a look at where the graph matters."""

import json
import shutil
from xml.etree import ElementTree

import pytest
import tiny_parsers
from commands import refused, run
from corpora import SMALL_MODEL, blocks_of, lines_of, write_blocks, write_corpus, write_lines

import fairseq_amr
from fairseq_amr.graphs.amr import parse_penman
from fairseq_amr.parsers import ParserOptions, load_recorded_parser
from fairseq_amr.serving.node_attention import node_attention
from fairseq_amr.text.sentences import join_sentences, split_sentences


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The first two of the four commands."""
    folder = tmp_path_factory.mktemp("documents")
    write_corpus(folder / "raw", train=300)
    pairs = zip(lines_of(folder / "raw/train.en"), lines_of(folder / "raw/train.de"), strict=True)
    write_lines(folder / "corpus.tsv", ["en\tde", *map("\t".join, pairs)])
    tiny_parsers.build_spacy_model(folder / "parser")
    run("fairseq-amr prepare -s en -t de --trainpref corpus.tsv --holdout 10 --parser parser --destdir bin", folder)
    quick = (
        f"{SMALL_MODEL.removeprefix('--arch amr_transformer_tiny')} --max-epoch 10 --max-tokens 400 --warmup-updates 5"
    )
    shown = run(
        f"fairseq-amr experiment bin --output runs --systems anchored --seeds 1 --num-workers 0 {quick}", folder
    )
    (folder / "shown").write_text(shown.out)
    return folder


def test_a_table_becomes_a_translated_document_and_a_report_in_four_commands(project):
    sentences = lines_of(project / "raw/test.en")[::4]
    write_lines(project / "article.en", [" ".join(sentences), "", *sentences])
    whole, blank, *parts = run("fairseq-amr translate runs/model --input article.en", project).out.splitlines()
    assert (whole, blank) == (" ".join(parts), "") and all(parts)
    write_lines(project / "article.out", [whole])
    write_lines(project / "article.de", [" ".join(lines_of(project / "raw/test.de")[::4])])
    run("fairseq-amr score --ref article.de article.out --report report.html", project)
    assert whole in (project / "report.html").read_text()

    translator = fairseq_amr.Translator.load(project / "runs/model")
    assert (
        translator.translate([" ".join(sentences)])
        == [whole]
        != translator.translate([" ".join(sentences)], split=False)
    )
    tree = "\n".join(
        f"{n}\t{word}\t_\t_\t_\t_\t{n - 1}\tdep\t_\t_" for n, word in enumerate(" ".join(sentences).split(), 1)
    )
    assert translator.translate([" ".join(sentences)], [tree]) == translator.translate(
        [" ".join(sentences)], [tree], split=False
    )


def test_an_experiment_shows_its_progress_and_a_breakdown(project):
    shown = (project / "shown").read_text()
    assert "anchored, seed 1: epoch 10 of 10, validation accuracy" in shown and "min left" in shown
    assert "BLEU by the source's graph" in shown and "without negation" in (project / "runs/report.html").read_text()


def test_parse_reads_a_table_as_prepare_does(project):
    parsed = run("fairseq-amr parse --parser parser --input corpus.tsv -s en", project).out
    assert parsed == (project / "corpus.en.conllu").read_text()


def test_a_model_cannot_bring_its_own_parser(project, tmp_path):
    shutil.copytree(project / "runs/model", tmp_path / "model")
    shutil.copytree(project / "parser", tmp_path / "model/parser")
    for name in (str(tmp_path / "model/parser"), "model/parser", "os"):
        with pytest.raises(fairseq_amr.UserError, match="which is not here"):
            load_recorded_parser(name, tmp_path / "model", ParserOptions())


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("de", ["Dr. Alt kam z. B. allein.", "Warum?"]),
        ("ja", ["猫が好きです。", "犬は？"]),
        ("fa", ["تو کجایی؟", "من رفتم."]),
        ("yo", ["Mo fẹ́ lọ.", "Ó dára."]),
        ("th", ["ฉันไม่รู้ว่าเขาอยู่ที่ไหน", "เขาไปแล้ว"]),
    ],
)
def test_lines_are_cut_and_joined_as_their_language_is_written(language, sentences):
    line = join_sentences(sentences, language)
    assert (" " in line) == (language != "ja")
    assert split_sentences(line, language, lambda text: text == line) == sentences
    assert split_sentences(line, language, lambda text: False) == [line]


def test_scores_break_down_by_graph_and_by_sentence(tmp_path):
    graphs = ["(a / go :polarity - :ARG0 (b / boy))", "(a / want :ARG0 (b / boy) :ARG1 (c / go :ARG0 b))", "(a / go)"]
    references = ["a b c d e", "f g h i j", "k l m n o"]
    write_blocks(
        tmp_path / "graphs", [f"# ::snt {line}\n{graph}" for line, graph in zip(references, graphs, strict=True)]
    )
    write_lines(tmp_path / "ref", references)
    write_lines(tmp_path / "out", ["v w x y z", *references[1:]])
    command = "fairseq-amr score --ref ref ref out --source ref --graphs graphs --metrics bleu"
    found = json.loads(run(f"{command} --json --sentences", tmp_path).out)
    groups = {each["group"]: (each["sentences"], round(each["bleu"][1])) for each in found["by_graph"]}
    assert (groups["with negation"], groups["without negation"], groups["with re-entrancy"]) == (
        (1, 0),
        (2, 100),
        (1, 100),
    )
    assert (groups["1-2 levels"][0], groups["1-5 concepts"][0]) == (3, 3)
    assert found["systems"][1]["sentences"]["bleu"] == pytest.approx([0, 100, 100])
    assert "-100.0 ± 0.0" in run(command, tmp_path).out


def test_attention_to_nodes_is_drawn_for_both_kinds_of_model(project, trained, tmp_path):
    sentence = lines_of(trained / "test.en")[0]
    translation = run(f"fairseq-amr attention runs/model '{sentence}' --output {tmp_path}/a.svg", project).out
    assert translation == run("fairseq-amr translate runs/model", project, sentence).out
    texts = [text.text for text in ElementTree.parse(tmp_path / "a.svg").iterfind(".//{*}text")]
    assert texts[-len(translation.split()) :] == translation.split() and f'"{sentence.split()[1]}"' in texts

    run(f"fairseq-amr export amr/checkpoint_last.pt --data bin --output {tmp_path}/model --tokenizer none", trained)
    assert "--graph" in refused(f"fairseq-amr attention {tmp_path}/model '{sentence}'", tmp_path)
    graph = parse_penman(blocks_of(trained / "test.amr")[0].rpartition("\n")[2])
    found = node_attention(fairseq_amr.Translator.load(tmp_path / "model"), sentence, graph)
    assert found.weights.shape == (len(found.translation.split()), len(graph.labels))
    assert (found.weights > 0).all() and (found.weights.sum(1) < 1).all()
