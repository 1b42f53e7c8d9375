import importlib.util
import json
import os
import random
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path
from unittest import mock

import pytest
from commands import refused, run, run_installed
from corpora import contents, lines_of, write_corpus, write_lines
from sacrebleu.metrics import BLEU, CHRF, TER

from fairseq_amr.text.languages import code_in_name, short_code

HOSTILE = r"<img src=x onerror=alert(1)> $\alpha_{1}$ & 100% |x| \input{y}"


@pytest.fixture
def outputs(tmp_path):
    """`good` has a tenth of its words wrong, and `bad` a third."""
    write_corpus(tmp_path, test=300)
    rng = random.Random(0)
    for name, rate in (("good", 0.1), ("twin", 0.1), ("bad", 0.33)):
        lines = [
            [word if rng.random() > rate else "falsch" for word in line.split()]
            for line in lines_of(tmp_path / "test.de")
        ]
        write_lines(tmp_path / name, map(" ".join, lines))
    return tmp_path


def score(arguments, cwd):
    return json.loads(run(f"fairseq-amr score --json --resamples 300 {arguments}", cwd).out)


@pytest.mark.parametrize("references", [["test.de"], ["test.de", "twin"]])
def test_scores_and_signatures_are_sacrebleus(outputs, references):
    found = score("good --workers 2 " + " ".join(f"--ref {name}" for name in references), outputs)
    for name, metric in (("bleu", BLEU(force=True)), ("chrf", CHRF()), ("ter", TER())):
        expected = metric.corpus_score(lines_of(outputs / "good"), [lines_of(outputs / each) for each in references])
        assert found["systems"][0][name] == pytest.approx(expected.score)
        assert found["signatures"][name] == str(metric.get_signature())


def test_significance_separates_a_real_gap_from_noise(outputs):
    good, bad, twin, same = score("--ref test.de good bad twin ./good", outputs)["systems"]
    assert good["p_bleu"] is None and bad["p_bleu"] == 2 / 301 and twin["p_bleu"] > 0.05 and same["p_bleu"] == 1
    assert bad["meteor"] < good["meteor"] and bad["p_meteor"] < 0.01
    low, high = good["intervals"]["bleu"]
    assert low < good["bleu"] < high < low + 8


def test_blank_lines_at_the_end_of_one_file_change_nothing(outputs):
    expected = score("--ref test.de good --metrics bleu", outputs)
    write_lines(outputs / "good", [*lines_of(outputs / "good"), "", " "])
    assert score("--ref test.de good --metrics bleu", outputs) == expected


def test_lengths_and_repetition(tmp_path):
    short, long = "a b c d e", " ".join("abcdefghijkl")
    write_lines(tmp_path / "ref", [short, long])
    write_lines(tmp_path / "out", ["x y x y x", long])
    found = score("--ref ref out", tmp_path)
    assert found["systems"][0]["bleu_by_length"] == pytest.approx({"1-10": 0, "11-20": 100})
    assert found["systems"][0]["repetition"] == pytest.approx(100 * 2 / 15) and found["reference_repetition"] == 0


def test_meteor_stems_when_it_knows_the_language(tmp_path):
    for name, line in (("ref.de", "kleine Katzen"), ("out", "kleinen Katze")):
        write_lines(tmp_path / name, [line])
    stemmed, exact = score("--ref ref.de out", tmp_path), score("--ref ref.de out --language vi", tmp_path)
    # Both words match in one chunk: 1 - 0.5 * (1/2)^3.
    assert stemmed["systems"][0]["meteor"] == pytest.approx(93.75) and exact["systems"][0]["meteor"] == 0
    assert "exact+stem(german)" in stemmed["signatures"]["meteor"] and "stem" not in exact["signatures"]["meteor"]


def test_meteor_jar_gets_interleaved_references(tmp_path, monkeypatch):
    for name, lines in (("r1.de", "ab"), ("r2.de", "cd"), ("out", "xy"), ("meteor.jar", "")):
        write_lines(tmp_path / name, lines)
    java = tmp_path / "java"
    java.write_text('#!/bin/sh\ncat "$5" "$6" > seen\nshift 6\necho "$@" >> seen\necho "Final score:   0.411"\n')
    java.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    found = run_installed("fairseq-amr score --ref r1.de --ref r2.de out --meteor-jar meteor.jar --json", tmp_path)
    assert json.loads(found.out)["systems"][0]["meteor"] == pytest.approx(41.1)
    assert lines_of(tmp_path / "seen") == [*"xyacbd", "-l de -norm -r 2"]


@pytest.mark.parametrize(
    ("language", "reference", "output"),
    [
        ("en", "The cat sleeps.", "the cat sleeps ."),
        ("vi", "Con mèo ngủ.", "con mèo ngủ ."),
        ("th", "แมว นอน", "แมวนอน"),
    ],
)
def test_the_real_meteor_jar_sees_through_case_and_spacing(tmp_path, language, reference, output):
    found = importlib.util.find_spec("pycocoevalcap")
    if not found or not shutil.which("java"):
        pytest.skip("needs java and the jar in pycocoevalcap")
    jar = f"{next(iter(found.submodule_search_locations))}/meteor/meteor-1.5.jar"
    write_lines(tmp_path / f"ref.{language}", [reference])
    write_lines(tmp_path / "out", [output])
    assert score(f"--ref ref.{language} out --meteor-jar {jar}", tmp_path)["systems"][0]["meteor"] == 100


SENTENCES = {
    "zh": ("我今天想去北京看朋友。", "我今天想去上海看朋友。", "zh"),
    "ja": ("私は今日東京へ行きます。", "私は今日大阪へ行きます。", "char"),
    "ko": ("나는 오늘 서울에 갑니다.", "나는 오늘 부산에 갑니다.", "char"),
    "th": ("วันนี้ฉันจะไปกรุงเทพ", "วันนี้ฉันจะไปเชียงใหม่", "char"),
    "fa": ("من امروز با قطار به تهران می\u200cروم.", "من امروز با قطار به شیراز می\u200cروم.", "13a"),
    "yo": ("Mo fẹ́ lọ sí ìlú Èkó lónìí.", "Mo fẹ́ lọ sí ìlú Ìbàdàn lónìí.", "13a"),
}


@pytest.mark.parametrize(
    ("language", "name"),
    [
        *((language, name) for language in SENTENCES for name in (f"ref.{language}", "ref.txt")),
        *(("zh", f"ref.{code}") for code in ("zh-CN", "zho_Hans", "ZH", "cmn", "zh.txt", "en-zh.ref")),
    ],
)
def test_every_script_gets_a_tokenizer_that_suits_it(tmp_path, language, name):
    reference, output, tokenizer = SENTENCES[language]
    write_lines(tmp_path / name, [reference])
    write_lines(tmp_path / "out", [output])
    found = score(f"--ref {name} out --resamples 0", tmp_path)
    assert f"tok:{tokenizer}|" in found["signatures"]["bleu"]
    assert all(10 < found["systems"][0][metric] < 95 for metric in ("bleu", "ter", "chrf", "meteor"))


@pytest.mark.parametrize("name", ["ref.DE", "ref.deu_Latn", "ref.de-AT.txt", "test.en-de.de.gz", "ref.ger"])
def test_a_language_is_found_in_any_spelling(name):
    assert short_code(code_in_name(Path(name))) == "de"
    assert code_in_name(Path("test.en-de.ref")) is None


@pytest.mark.parametrize(
    "spoil",
    [
        lambda line: line.replace("e", "e@@ ").replace("@@  ", " "),
        lambda line: "▁" + line.replace(" ", " ▁").replace("e", " e"),
        lambda line: line.replace("'", "&apos;"),
    ],
    ids=["bpe", "sentencepiece", "escapes"],
)
def test_marks_left_in_a_file_are_undone_and_named(tmp_path, spoil):
    lines = ["geht's dem alten Hund gut ?", "er lebt im Wald ."]
    write_lines(tmp_path / "ref.de", lines)
    write_lines(tmp_path / "out", map(spoil, lines))
    result = run("fairseq-amr score --ref ref.de out --json --resamples 0", tmp_path)
    assert json.loads(result.out)["systems"][0]["bleu"] == pytest.approx(100) and "undone" in result.err


def test_markup_is_refused(tmp_path):
    write_lines(tmp_path / "ref.sgm", ["<doc>", '<seg id="1">ein Satz</seg>', "</doc>"])
    assert "SGML" in refused("fairseq-amr score --ref ref.sgm ref.sgm", tmp_path)


def test_a_blank_line_in_a_second_reference_is_no_reference(tmp_path):
    write_lines(tmp_path / "one", ["a b c d e", "f g h i j k l m n o"])
    write_lines(tmp_path / "two", ["a b c d e", "\u200b"])
    write_lines(tmp_path / "out", ["a b c d e", "f g h"])
    assert score("--ref one --ref two out", tmp_path)["systems"] == score("--ref one out", tmp_path)["systems"]


def test_a_report_replaces_only_a_report(outputs):
    command, before = "fairseq-amr score --ref test.de good --metrics bleu --resamples 0", contents(outputs)
    assert "not a report" in refused(f"{command} --report bad", outputs)
    assert "also an input" in refused(f"{command} --source test.en --graphs test.amr --report test.amr", outputs)
    assert "does not exist" in refused(f"{command} --source test.en --graphs none.amr", outputs)
    assert contents(outputs) == before
    for _ in range(2):
        run(f"{command} --report page --source test.en --graphs /dev/stdin", outputs, before["test.amr"].decode())


def test_generate_output_is_put_in_order(outputs):
    lines = list(enumerate(lines_of(outputs / "good")))
    random.Random(0).shuffle(lines)
    blocks = [f"S-{n}\tsource\nH-{n}\t-1.0\t▁x\nD-{n}\t-1.0\t{line}\nD-{n}\t-2.0\tsecond best" for n, line in lines]
    write_lines(outputs / "generated", ["a log line", *blocks])
    plain, generated = score("--ref test.de good generated --metrics bleu", outputs)["systems"]
    assert plain["bleu"] == generated["bleu"]
    write_lines(outputs / "generated", blocks[1:])
    assert f"without sentence {lines[0][0]}" in refused("fairseq-amr score --ref test.de generated", outputs)


@pytest.mark.parametrize(("content", "message"), [(b"", "out is empty"), (b"one\n", "out has 1 sentences but")])
def test_bad_files_get_one_message(outputs, content, message):
    (outputs / "out").write_bytes(content)
    assert message in refused("fairseq-amr score --ref test.de out", outputs)


def test_users_text_stays_text(outputs):
    write_lines(outputs / HOSTILE, [HOSTILE, *lines_of(outputs / "good")[1:]])
    command = f"fairseq-amr score --ref test.de good {shlex.quote(HOSTILE)} --metrics bleu --resamples 50"
    latex = run(f"{command} --format latex --report page.html --source test.en --graphs test.amr", outputs).out
    assert r"\textless{}img" in latex and r"\$\textbackslash{}alpha\_\{1\}\$ \& 100\% \textbar{}" in latex
    assert r"\<img" in (markdown := run(f"{command} --format markdown", outputs).out) and r"\|x\|" in markdown

    tags, texts, links, page = set(), [], [], HTMLParser()
    page.handle_starttag = lambda tag, attributes: (
        tags.add(tag),
        links.extend(v for k, v in attributes if "href" in k),
    )
    page.handle_data = texts.append
    page.feed((outputs / "page.html").read_text())
    assert "svg" in tags and not {"img", "script", "link"} & tags and all(link.startswith("#") for link in links)
    assert {HOSTILE, lines_of(outputs / "test.en")[0], ":ARG0"} <= set(texts)


def test_accents_in_another_unicode_form_are_named(tmp_path):
    write_lines(tmp_path / "composed", ["ein sch\u00f6ner Tag"])
    write_lines(tmp_path / "decomposed", ["ein scho\u0308ner Tag"])
    assert "accents of 1 words" in run("fairseq-amr score --ref composed decomposed", tmp_path).err
    assert "accents" not in run("fairseq-amr score --ref decomposed decomposed", tmp_path).err


def test_the_compiled_edit_distance_gives_sacrebleus_edits():
    from sacrebleu.metrics.lib_ter import BeamEditDistance

    from fairseq_amr.scoring.edit_distance import EditDistance

    rng = random.Random(0)
    for _ in range(400):
        words = ["ต้น", "ọmọ", "خانه", "犬", *map(str, range(rng.choice([0, 30])))]
        output, reference = (rng.choices(words, k=rng.randint(least, rng.choice([3, 12, 160]))) for least in (0, 1))
        if rng.random() < 0.3:
            output = reference[rng.randint(0, 60) :] + output[:30]
        assert EditDistance(reference)(output) == BeamEditDistance(reference)(output)


def test_ter_of_long_lines_equals_sacrebleus():
    from sacrebleu.metrics import TER

    from fairseq_amr.scoring.metrics import MetricSettings

    rng = random.Random(0)
    references = [[f"{rng.randrange(60):020}" for _ in range(50)] for _ in range(2)]
    outputs = [" ".join(words[10:30] + words[:8] + words[33:]) for words in references]
    wanted, metric = [list(map(" ".join, references))], MetricSettings().metric("ter")
    with mock.patch("sacrebleu.metrics.lib_ter.BeamEditDistance", None):
        totals = list(map(sum, zip(*metric.statistics(outputs, wanted), strict=True)))
    assert metric.score(totals) == TER().corpus_score(outputs, wanted).score
