import gzip
import json
import random
import resource
import shutil
import time
import unicodedata

import pytest
from commands import ROOT, installed, refused, run, run_installed
from corpora import (
    PREFIXES,
    SMALL_MODEL,
    TRAIN,
    blocks_of,
    contents,
    lines_of,
    stored_graphs,
    stored_text,
    write_blocks,
    write_corpus,
    write_lines,
)

from fairseq_amr.data import staging
from fairseq_amr.data.folder import DataFolder

PREPARE = f"fairseq-amr prepare {PREFIXES} --vocab-size 150"
TRAIN_ONLY = "fairseq-amr prepare -s en -t de --trainpref train --destdir bin"
AWKWARD = [
    '"Quotes", “curly” and «angled»… R&D isn\'t <b>|[x]</b>',
    "Tiếng Việt, tie\u0302\u0301ng, 小王子说：“你好”。 ① ﬁ ½ 😀",
    "it &apos;s &quot; tokenized &amp; escaped @-@ text &quot; .",
    "a▁b <unk> </s> <0x41> DOTMULTI @@ \x07bell",
    "  spaces\tand\u00a0more  \u2028of\rthem ",
    "It didn’t open at 10:30: https://example.org/a?b=c. L’eau « là » !",
    "ฉันไม่รู้ว่าเขาอยู่ที่ไหน ខ្ញុំ\u200bមិន\u200bដឹង",
    "Ọ̀rọ̀ náà kò yé mi. می\u200cخواهم کتاب\u200cها را بخوانم.",
    "猫が好きです。\u3000「はい」",
    "\ufdd0 \ufdd1\ufdd2 \ufdd1\ufdd1▁\x00",
    "",
]


def random_lines(count):
    rng = random.Random(0)
    ranges = [(0, 10), (11, 0x250), (32, 127), (32, 33), (0x300, 0x370), (0x600, 0x700), (0xE00, 0xE80)]
    ranges += [(0x2000, 0x2600), (0x3040, 0x3100), (0x4E00, 0x4E80), (0xFDD0, 0xFDD3), (0xE000, 0x110000)]
    return [
        "".join(chr(rng.randrange(*rng.choice(ranges))) for _ in range(rng.randrange(30))) + "." for _ in range(count)
    ]


@pytest.mark.parametrize("flags", ["", "--no-moses", "--moses"])
@pytest.mark.parametrize("seen_in_training", [False, True])
def test_no_character_is_lost_or_changed(tmp_path, flags, seen_in_training):
    write_corpus(tmp_path)
    lines = AWKWARD + random_lines(300)
    for name in ["test.en", "test.de"] + ["train.en", "train.de"] * seen_in_training:
        write_lines(tmp_path / name, lines)
    summary = run(f"{PREPARE} --graph-format none {flags}", tmp_path).err
    found = stored_text(tmp_path / "bin", "test", "de")
    if flags == "--moses":
        assert ["".join(line.split()) for line in found] == ["".join(line.split()) for line in lines]
        assert "&apos;s" in found[2]
        changed = sum(map(str.__ne__, found, lines, strict=True))
        assert f"Moses cannot restore {changed} targets" in summary.partition("test:")[2]
    else:
        assert found == lines and "Moses" not in summary
    assert (tmp_path / "bin/test.en-de.raw.de").read_bytes() == (tmp_path / "test.de").read_bytes()


@pytest.mark.parametrize("flags", ["", "--moses"])
def test_limits_count_a_sentences_own_words(tmp_path, flags):
    address = "https://example.org/a/b/c/d/e.html?f=g"
    pairs = [(address, "Adresse"), ("Go.", '" Geh ! ! ! ! ! ! ! ! ! "'), ("I do not know", "ฉันไม่รู้ว่าเขาอยู่ที่ไหน")]
    pairs += [("word", "\u200b\ufeff \u00ad"), ("same", "Ọ̀rọ̀ náà")]
    for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        write_lines(tmp_path / f"train.{language}", lines)
    assert "1 with an empty side (line 4)" in run(f"{TRAIN_ONLY} --max-length 6 {flags}", tmp_path).err
    assert lines_of(tmp_path / "bin/train.en-de.lines.txt") == ["1", "2", "3", "5"]


@pytest.mark.parametrize(("first", "last"), [(0, 150), (30, 90)])
def test_blank_lines_that_hide_a_shift_are_refused(tmp_path, first, last):
    write_corpus(tmp_path)
    sources, targets = lines_of(tmp_path / "train.en"), lines_of(tmp_path / "train.de")
    write_lines(tmp_path / "train.en", [*sources[:first], "", *sources[first:]])
    write_lines(tmp_path / "train.de", [*targets[:last], "", *targets[last:]])
    command = f"{TRAIN_ONLY} --graph-format none"
    assert f"line {first + 1} of train.en and line {last + 1} of train.de" in refused(command, tmp_path)
    write_lines(tmp_path / "train.en", [*sources[:20], "", *sources[21:]])
    write_lines(tmp_path / "train.de", [*targets[:90], "", *targets[91:]])
    assert "dropped 2 with an empty side" in run(command, tmp_path).err


def test_a_second_language_pair_never_breaks_the_first(tmp_path):
    write_corpus(tmp_path)
    run(TRAIN_ONLY, tmp_path)
    before = contents(tmp_path / "bin")
    for language in ("fr", "es"):
        shutil.copy(tmp_path / "train.de", tmp_path / f"train.{language}")
    other = "fairseq-amr prepare --trainpref train --destdir bin --overwrite --graph-format none"
    for pair in ("-s en -t fr", "-s de -t en"):
        assert "another language pair" in refused(f"{other} {pair}", tmp_path)
    assert contents(tmp_path / "bin") == before
    run(f"{other} -s fr -t es", tmp_path)
    assert before.items() <= contents(tmp_path / "bin").items()
    write_lines(tmp_path / "bin/dict.en.txt", lines_of(tmp_path / "bin/dict.en.txt")[::-1])
    train = f"fairseq-train bin -s en -t de {TRAIN} {SMALL_MODEL} --decoders text --max-update 1"
    assert "dict.en.txt has changed" in refused(train, tmp_path)


def test_cleaning_drops_text_and_graphs_together_and_only_in_training(tmp_path):
    pairs = [("ant", "Ameise"), ("bee", ""), ("cow " * 30, "Kuh " * 30), ("doe", "Reh " * 10), ("elk " * 12, "麋" * 24)]
    for split in ("train", "dev", "test"):
        write_lines(tmp_path / f"{split}.en", [source for source, _ in pairs])
        write_lines(tmp_path / f"{split}.de", [target for _, target in pairs])
        write_blocks(tmp_path / f"{split}.amr", [f"# ::snt {source}\n(a / {source[:3]})" for source, _ in pairs])
    summary = run(f"{PREPARE} --max-length 20", tmp_path).err
    for reason in ("an empty side (line 2)", "more than 20 words (line 3)", "a length ratio above 9 (line 4)"):
        assert reason in summary
    assert lines_of(tmp_path / "bin/train.en-de.lines.txt") == ["1", "5"]
    assert [graph.labels for graph in stored_graphs(tmp_path / "bin", "train")] == [["ant"], ["elk"]]
    assert stored_text(tmp_path / "bin", "train", "de") == ["Ameise", "麋" * 24]
    assert len(stored_graphs(tmp_path / "bin", "valid")) == len(stored_text(tmp_path / "bin", "test", "de")) == 5


def test_holdout_shares_no_sentence_with_training(tmp_path):
    write_corpus(tmp_path, train=60)
    run(f"{TRAIN_ONLY} --holdout 15", tmp_path)
    original, graphs = lines_of(tmp_path / "train.de"), blocks_of(tmp_path / "train.amr")
    for language in ("en", "de"):
        train, valid, test = (stored_text(tmp_path / "bin", split, language) for split in ("train", "valid", "test"))
        assert len(set(valid + test)) == 30 and not set(train) & set(valid + test)
    numbers = list(map(int, lines_of(tmp_path / "bin/test.en-de.lines.txt")))
    assert lines_of(tmp_path / "bin/test.en-de.raw.de") == [original[number - 1] for number in numbers]
    for number, graph in zip(numbers, stored_graphs(tmp_path / "bin", "test"), strict=True):
        assert f"(v / {graph.labels[0]} " in graphs[number - 1]
    assert "nothing to train on" in refused(f"{TRAIN_ONLY} --holdout 500 --overwrite", tmp_path)


def test_workers_and_file_forms_do_not_change_a_byte(tmp_path):
    for name in ("clean", "saved"):
        write_corpus(tmp_path / name, train=1500)
    for path in list(tmp_path.glob("saved/*")):
        saved = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").removesuffix(b"\r\n")
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(saved))
        path.unlink()
    with gzip.open(tmp_path / "saved/dev.en.gz", "ab") as file:
        file.write(b"\r\n\r\n \r\n")
    run(f"{PREPARE} --workers 1", tmp_path / "clean")
    run(f"{PREPARE} --workers 3", tmp_path / "saved")
    assert contents(tmp_path / "saved/bin") == contents(tmp_path / "clean/bin")


def test_test_sets_can_be_added_without_repeating_flags(tmp_path):
    write_corpus(tmp_path)
    run(f"{PREPARE} --no-moses", tmp_path)
    for ending in ("en", "amr"):
        shutil.copy(tmp_path / f"test.{ending}", tmp_path / f"news.{ending}")
    add = "fairseq-amr prepare --testpref news --destdir bin"
    assert "test1: " in run(add, tmp_path).err
    files = contents(tmp_path / "bin")
    assert all(files[f"test1.en-de.{kind}.bin"] == files[f"test.en-de.{kind}.bin"] for kind in ("en", "graph"))
    assert "already the split 'test1'" in refused(add, tmp_path)
    run(f"{add} --overwrite", tmp_path)
    assert contents(tmp_path / "bin") == files


def test_overwriting_needs_the_flag_and_spares_the_users_files(tmp_path):
    write_corpus(tmp_path)
    run(PREPARE, tmp_path)
    mine = {"notes.en-de.txt", "notes.en-de.raw.txt", "mine.en-de.lines.txt", "mine.en-de.x.bin"}
    for name in mine:
        (tmp_path / "bin" / name).write_text("mine")
    assert "also an input" in refused(
        f"{PREPARE} --overwrite --graph-format none --testpref bin/test.en-de.raw", tmp_path
    )
    assert "--overwrite" in refused(PREPARE, tmp_path)
    run(f"{TRAIN_ONLY} --overwrite --graph-format none", tmp_path)
    names = set(contents(tmp_path / "bin"))
    assert mine <= names and not any("graph" in name or "valid" in name for name in names)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.de", b"one line\n", "lines but train.de has 1"),
        ("dev.de", b"a\nK\xe4se\n", "dev.de, line 2: this is not UTF-8"),
        ("dev.en", "a\n".encode("utf-16"), "not UTF-8"),
        ("dev.de", b"a\rb\r", "bare carriage return"),
        ("test.amr", b"", "has 0 graphs"),
        ("test.amr", None, "test.amr does not exist"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, name, content, message):
    write_corpus(tmp_path)
    (tmp_path / name).unlink() if content is None else (tmp_path / name).write_bytes(content)
    assert message in refused(PREPARE, tmp_path)
    assert not (tmp_path / "bin").exists()


def test_dependency_trees_as_source_graphs(tmp_path):
    write_lines(tmp_path / "train.en", ["Dogs bark", "Cats nap"])
    write_lines(tmp_path / "train.de", ["Hunde bellen", "Katzen dösen"])
    tree = "# text = {0} {1}\n1\t{0}\t_\t_\t_\t_\t2\tnsubj\t_\t_\n2\t{1}\t_\t_\t_\t_\t0\troot\t_\t_"
    write_blocks(tmp_path / "train.en.conllu", [tree.format("Dogs", "bark"), tree.format("Cats", "nap")])
    assert "pass --graph-format conllu" in run(TRAIN_ONLY, tmp_path).err
    run(f"{TRAIN_ONLY} --graph-format conllu --overwrite", tmp_path)
    assert stored_graphs(tmp_path / "bin", "train")[1].labels == ["nap", ":nsubj", "Cats"]
    assert json.loads(run("fairseq-amr inspect train.en.conllu --json", tmp_path).out)["nodes"] == 6


def test_a_kill_or_a_full_disk_leaves_the_previous_data(tmp_path):
    write_corpus(tmp_path, train=1500)
    run(PREPARE, tmp_path)
    before, again = contents(tmp_path / "bin"), f"{PREPARE} --vocab-size 90 --overwrite --workers 2"
    process = installed(again, tmp_path)
    while not any(tmp_path.glob("bin/.staging/scratch/*")) and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.communicate()
    assert contents(tmp_path / "bin") == before
    process = installed(again, tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000,) * 2))
    assert "Traceback" not in process.communicate()[1] and process.returncode == 1
    assert contents(tmp_path / "bin") == before
    run(again, tmp_path)
    assert contents(tmp_path / "bin") != before and not list(tmp_path.glob("bin/.*"))


def test_a_commit_cut_short_is_finished_by_the_next_reader(tmp_path, monkeypatch):
    for name in ("kept", "old", "changed"):
        (tmp_path / name).write_text("before")
    with monkeypatch.context() as killed:
        killed.setattr(staging, "finish_commit", lambda folder: None)
        with staging.staged(tmp_path, ["old", "changed"]) as stage:
            (stage.files / "changed").write_text("after")
            stage.obsolete = ["old", "changed"]
    DataFolder.open(tmp_path, "en", "de")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "before", "changed": "after"}


@pytest.mark.parametrize(
    ("recipe", "target", "names"),
    [
        ("wmt16_en_de.sh nc", "de", ["newstest2013", "newstest2016"]),
        ("wmt16_en_de.sh full", "de", ["newstest2013", "newstest2016"]),
        ("iwslt15_en_vi.sh", "vi", ["tst2012", "tst2013"]),
    ],
)
def test_recipes_run_on_local_files(tmp_path, recipe, target, names):
    write_corpus(tmp_path)
    for split, name in zip(["train", "dev", "test"], ["train", *names], strict=True):
        for old, new in (("en", "en"), ("de", target), ("amr", "amr")):
            (tmp_path / f"{split}.{old}").rename(tmp_path / f"{name}.{new}")
    run_installed(f"bash {ROOT}/preprocess/{recipe} {tmp_path}", ROOT)
    assert lines_of(tmp_path / f"bin/test.en-{target}.raw.{target}") == lines_of(tmp_path / f"{names[1]}.{target}")
    assert len(stored_graphs(tmp_path / "bin", "train")) == len(lines_of(tmp_path / "train.en"))


def test_sources_and_labels_are_the_same_however_accents_are_typed(tmp_path):
    for form in ("NFC", "NFD"):
        (tmp_path / form).mkdir()
        write_lines(tmp_path / form / "train.en", [unicodedata.normalize(form, "Café Việt")])
        write_lines(tmp_path / form / "train.amr", [unicodedata.normalize(form, '(c / café :name "Việt")')])
        write_lines(tmp_path / form / "train.de", ["Kaffee"])
        run(TRAIN_ONLY, tmp_path / form)
    assert contents(tmp_path / "NFD/bin") == contents(tmp_path / "NFC/bin")
