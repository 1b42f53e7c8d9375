"""Corpora as they are published, and the checks on their text."""

import csv
import gzip
import io
import json
import random
from xml.sax.saxutils import escape

import pytest
from commands import refused, run
from corpora import PREFIXES, SMALL_MODEL, TRAIN, lines_of, stored_graphs, stored_text, write_corpus, write_lines

from fairseq_amr.corpus.tables import Table
from fairseq_amr.errors import UserError

PREPARE = "fairseq-amr prepare -s en -t de --destdir bin --vocab-size 150"
WORDS = ["dog", '"Hi,"', "a;b", "R&D", "<b>", "ไม่รู้", "ọ̀rọ̀", "می\u200cروم", "猫", "5'", '"', "\\n", "=1+1"]


def random_pairs(seed):
    rng = random.Random(seed)
    return [[" ".join(rng.choices(WORDS, k=rng.randint(2, 5))) for _ in range(2)] for _ in range(30)]


def separated(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def tmx(pairs, doctype=""):
    unit = '<tu><tuv xml:lang="DE-de"><seg>{1}</seg></tuv><tuv xml:lang="en-US"><seg>{0}</seg></tuv></tu>'
    return f'<?xml version="1.0"?>{doctype}<tmx><body>{"".join(unit.format(*pair) for pair in pairs)}</body></tmx>'


FORMS = {
    "bare.tsv": lambda pairs: "".join(f"{source}\t{target}\n" for source, target in pairs),
    "sheet.tsv": lambda pairs: separated([("English", "Deutsch"), *pairs], delimiter="\t"),
    "swapped.csv": lambda pairs: "\ufeff" + separated([("id", "text_de", "EN"), *((1, b, a) for a, b in pairs), ()]),
    "european.CSV": lambda pairs: separated([("source", "target"), *pairs], delimiter=";"),
    "bare.csv": separated,
    "titled.csv": lambda pairs: separated([("My corpus",), ("sep=", ""), ("en", "de"), *pairs]),
    "nested.jsonl": lambda pairs: "".join(
        json.dumps({"id": 1, "translation": {"de": b, "en": a}}) + "\n" for a, b in pairs
    ),
    "roles.jsonl": lambda pairs: "".join(json.dumps({"tgt": b, "src": a}) + "\n" for a, b in pairs),
    "memory.tmx": lambda pairs: tmx(map(escape, pair) for pair in pairs),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("seed", range(4))
def test_every_form_gives_the_same_pairs(tmp_path, name, seed):
    pairs, path = random_pairs(seed), tmp_path / (name + ".gz" * (seed % 2))
    path.write_bytes((gzip.compress if seed % 2 else bytes)(FORMS[name](pairs).encode()))
    assert list(Table(path, ["en", "de"]).rows()) == pairs


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "en\tfr\ndog\tchien\n", "1 'en', 2 'fr'. Choose with --columns"),
        ("a.tsv", "1\tdog\tHund\n", "Choose with --columns"),
        ("a.csv", "en,de\ndog,Hund\nwell, a cat,Katze\n", "line 3: it has 3 column"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en": "c"}\n', "line 2: it lacks 'de'"),
        ("a.tmx", tmx([("a", "b")]).replace("DE-de", "fr"), "'en-US', 2 'fr'"),
        ("a.tmx", tmx([("a", "b")])[:-9], "not valid XML"),
    ],
)
def test_what_is_unclear_gets_one_message(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        list(Table(tmp_path / name, ["en", "de"]).rows())


@pytest.mark.parametrize("entity", ['"inside"', 'SYSTEM "secret.txt"'])
def test_xml_expands_no_entity_and_opens_no_other_file(tmp_path, entity):
    (tmp_path / "secret.txt").write_text("hidden")
    (tmp_path / "a.tmx").write_text(tmx([("a &x;", "b")], f"<!DOCTYPE tmx [<!ENTITY x {entity}>]>"))
    assert "never expanded" in refused(f"{PREPARE} --trainpref a.tmx", tmp_path)
    (tmp_path / "a.tmx").write_text(
        tmx([("a <bpt>&lt;b&gt;</bpt>big <hi>dog</hi>", "b")], '<!DOCTYPE tmx SYSTEM "x.dtd">')
    )
    assert list(Table(tmp_path / "a.tmx", ["en", "de"]).rows()) == [["a big dog", "b"]]


def test_tables_and_plain_files_train_together_with_their_graphs(tmp_path):
    write_corpus(tmp_path)
    rows = zip(range(999), lines_of(tmp_path / "dev.de"), lines_of(tmp_path / "dev.en"), strict=False)
    (tmp_path / "more.csv").write_text(separated(rows))
    (tmp_path / "dev.amr").rename(tmp_path / "more.amr")
    run(f"{PREPARE} --trainpref more.csv,train --columns 3,2 --holdout 2", tmp_path)
    train, train1, valid, test = (
        stored_text(tmp_path / "bin", each, "de") for each in ("train", "train1", "valid", "test")
    )
    assert set(valid + test) < set(lines_of(tmp_path / "dev.de")) and not set(valid + test) & set(train + train1)
    assert len(stored_graphs(tmp_path / "bin", "train")) == len(train)
    result = run(f"fairseq-train bin {TRAIN} {SMALL_MODEL} --max-update 1 --no-save", tmp_path)
    assert f"train1 en-de {len(train1)} examples" in result.out + result.err


def test_pairs_that_also_stand_in_training_are_counted(tmp_path):
    write_corpus(tmp_path)
    for language in ("en", "de"):
        write_lines(
            tmp_path / f"leaky.{language}",
            lines_of(tmp_path / f"test.{language}") + lines_of(tmp_path / f"train.{language}")[:3],
        )
    assert "also stand" not in run(f"{PREPARE} {PREFIXES} --graph-format none", tmp_path).err
    assert (
        "3 of these pairs also stand in training"
        in run("fairseq-amr prepare --testpref leaky --destdir bin", tmp_path).err
    )


@pytest.mark.parametrize("moved", [1, 2, 40])
def test_a_shift_between_source_and_target_is_found_near_its_line(tmp_path, moved):
    rng = random.Random(moved)
    lengths = [rng.randint(3, 40) for _ in range(600)]
    targets = ["語" * round(length * rng.uniform(1.7, 2.3)) for length in lengths]
    write_lines(tmp_path / "train.en", ["word " * length for length in lengths])
    write_lines(tmp_path / "train.de", targets)
    run(f"{PREPARE} --trainpref train", tmp_path)
    write_lines(tmp_path / "train.de", targets[:300] + targets[300 + moved :] + targets[300 : 300 + moved])
    message = refused(f"{PREPARE} --trainpref train --overwrite", tmp_path)
    assert abs(int(message.partition("about line ")[2].partition(":")[0]) - 301) <= 5
    run(f"{PREPARE} --trainpref train --overwrite --allow-shifts", tmp_path)


def test_spaces_around_a_source_change_nothing(tmp_path):
    stored = []
    for name, space in (("clean", ""), ("padded", " \u00a0")):
        rows = [("en", "de"), *((f"{space}{source}{space}", target) for source, target in random_pairs(0))]
        (tmp_path / f"{name}.csv").write_text(separated(rows), encoding="utf-8")
        run(f"{PREPARE} --trainpref {name}.csv --overwrite", tmp_path)
        stored.append((tmp_path / "bin/train.en-de.en.bin").read_bytes())
    assert stored[0] == stored[1]
