"""`fairseq-amr parse` with the real amrlib and spaCy."""

import json
import time
import weakref

import pytest
import tiny_parsers
import tiny_pretrained
from commands import installed, refused, run
from corpora import blocks_of, write_lines

from fairseq_amr.errors import UserError
from fairseq_amr.graphs.records import GraphFile, record_from_text
from fairseq_amr.parsers import ParserOptions, load_parser


@pytest.fixture(scope="module")
def amrlib_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("amrlib")
    tiny_parsers.build_amrlib_model(folder)
    return folder


@pytest.fixture(scope="module")
def spacy_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spacy")
    tiny_parsers.build_spacy_model(folder)
    return folder


def test_amrlib_gives_one_record_a_line_whatever_happens(amrlib_model, tmp_path):
    lines = ["cat sleeps", "gibberish", "", "dog sees cat", "dog " * 20, "dog\u2028sleeps\r", "a ::id b :::snt c"]
    for language in ("en", "de"):
        write_lines(tmp_path / f"train.{language}", lines)
    summary = run(f"fairseq-amr parse --parser {amrlib_model} --input train.en --output train.amr", tmp_path).err
    assert "line 2: the parser gave None" in summary and "line 5: longer than the parser reads" in summary
    records = list(GraphFile.open(tmp_path / "train.amr", "amr").records())
    assert len(records) == 7
    assert [records[at].parse("amr").labels[-1] for at in (0, 3, 5)] == ["cat", "cat", "dog"]
    assert records[3].parse("amr").labels[0] == "see-01"
    prepared = run("fairseq-amr prepare -s en -t de --trainpref train", tmp_path).err
    assert "graphs for 7 lines" in prepared and "close to its line" not in prepared


def as_parser(family, folder, **generation):
    """A half-taught model of that family in amrlib's format, and amrlib's own reading of it."""
    import amrlib

    model, tokenizer = tiny_pretrained.build(family, folder)
    tiny_parsers.teach(
        model,
        tokenizer,
        tiny_pretrained.ENGLISH[:16],
        [line[: len(line) // 4] for line in tiny_pretrained.GERMAN[:16]],
        60,
    )
    model.save_pretrained(folder)
    settings = {"parse_amr": {"model_name_or_path": str(folder), "max_in_len": 200, "max_out_len": 30}}
    for name, changes in (("config", {"task_specific_params": settings}), ("generation_config", generation)):
        path = folder / f"{name}.json"
        path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))
    tiny_parsers.write_amrlib_meta(folder, beams=4)
    return amrlib.load_stog_model(str(folder), ret_raw_gen=True)


@pytest.mark.parametrize(
    ("family", "beam", "generation"),
    [
        ("bart", 4, {"forced_bos_token_id": 0, "forced_eos_token_id": 2, "no_repeat_ngram_size": 3}),
        ("bart", 1, {"forced_eos_token_id": 2, "min_length": 6}),
        ("t5", 3, {"forced_eos_token_id": 1, "length_penalty": 0.5}),
    ],
)
def test_our_engine_writes_every_beam_as_amrlib_does(tmp_path, family, beam, generation):
    stock = as_parser(family, tmp_path, **generation)
    stock.num_beams = stock.num_ret_seq = beam
    stock.model.generation_config.no_repeat_ngram_size = 0
    ours = load_parser(str(tmp_path), ParserOptions(beam=beam))._model
    ours.ret_raw_gen = True
    assert type(ours.model).__name__ == "Engine"
    expected = stock.parse_sents(tiny_pretrained.ENGLISH[:40])
    assert len(set(map(len, expected))) > 3
    assert ours.parse_sents(tiny_pretrained.ENGLISH[:40]) == expected


def test_a_setting_that_our_engine_lacks_leaves_the_model_to_transformers(tmp_path):
    as_parser("bart", tmp_path, repetition_penalty=1.5)
    assert type(load_parser(str(tmp_path))._model.model).__name__ == "BartForConditionalGeneration"
    with pytest.raises(UserError, match=r"repetition_penalty.*Leave out --precision"):
        load_parser(str(tmp_path), ParserOptions(precision="int8"))


def test_int8_gives_the_same_graphs(amrlib_model, tmp_path):
    parse, text = f"fairseq-amr parse --parser {amrlib_model}", "cat sleeps\ndog sees cat\n"
    assert run(f"{parse} --precision int8 --beam 1", tmp_path, text).out == run(parse, tmp_path, text).out


def test_a_sentence_that_crashes_the_parser_fails_alone(amrlib_model, monkeypatch):
    parser = load_parser(str(amrlib_model))
    stock, poison = parser._model.parse_sents, {"cat sleeps"}

    def parse_sents(sentences, **options):
        if poison & set(sentences):
            raise RuntimeError("out of\nmemory")
        return stock(sentences, **options)

    monkeypatch.setattr(parser._model, "parse_sents", parse_sents)
    records = parser.records(["dog sleeps", "cat sleeps", "dog sees cat"], 1)
    assert [cause for _, cause in records] == [None, "the parser raised RuntimeError: out of memory", None]
    poison.add("A test.")
    with pytest.raises(UserError, match="fails on any sentence"):
        parser.records(["cat sleeps"], 1)


def test_spacy_gives_one_tree_a_line(spacy_model, tmp_path):
    lines = ["dog sees cat", "", "cat naps. dog naps", " dog\tsleeps. ", "word " * 1500, "# _"]
    (tmp_path / "t.conllu").write_text(run(f"fairseq-amr parse --parser {spacy_model}", tmp_path, "\n".join(lines)).out)
    found = json.loads(run("fairseq-amr inspect t.conllu --json", tmp_path).out)
    assert (found["graphs"], found["failed"]) == (6, [2, 5])
    first = record_from_text(blocks_of(tmp_path / "t.conllu")[0]).parse("conllu")
    assert first.labels == ['"sees"', ":nsubj", '"dog"', ":obj", '"cat"']


def test_shards_join_with_cat_and_a_killed_run_resumes(spacy_model, tmp_path):
    write_lines(tmp_path / "text", [f"dog {number} sees cat" for number in range(1001)])
    parse = f"fairseq-amr parse --parser {spacy_model} --input text --batch-size 2"
    shards = "".join(run(f"{parse} --shard {number}/2", tmp_path).out for number in (1, 2))
    process = installed(f"{parse} --output trees", tmp_path)
    progress = tmp_path / "trees.progress"
    while not (progress.exists() and json.loads(progress.read_text())["bytes"]) and process.poll() is None:
        time.sleep(0.002)
    process.kill()
    process.communicate()
    assert not (tmp_path / "trees").exists()
    # Marks the first record, to see that it is not parsed again, and leaves half a record at the end.
    partial = tmp_path / "trees.partial"
    partial.write_text(partial.read_text().replace("sent_id", "SENT_ID", 1) + "# text = ha")
    assert "another input" in refused(f"{parse} --output trees --shard 1/2", tmp_path)
    assert "Parsed 1,001 lines" in run(f"{parse} --output trees", tmp_path).err
    assert (tmp_path / "trees").read_text() == shards.replace("sent_id", "SENT_ID", 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["text", "trees"]
    assert "--overwrite" in refused(f"{parse} --output trees", tmp_path)


def test_an_unknown_parser_is_one_message(tmp_path):
    assert "neither an amrlib model folder" in refused("fairseq-amr parse --parser nowhere", tmp_path, "a\n")


def test_a_batch_that_is_too_large_is_freed_and_halved(spacy_model, monkeypatch):
    parser, sizes, allocations = load_parser(str(spacy_model)), [], []
    parse_batch = parser.parse_batch

    def short_of_memory(sentences):
        assert all(allocation() is None for allocation in allocations)
        allocation = {"activations"}
        allocations.append(weakref.ref(allocation))
        sizes.append(len(sentences))
        if len(sentences) > 4:
            raise MemoryError
        return parse_batch(sentences)

    monkeypatch.setattr(parser, "parse_batch", short_of_memory)
    assert [cause for _, cause in parser.records(["dog sleeps."] * 16, 1)] == [None] * 16
    assert sizes == [16, 8, 4, 4, 8, 4, 4]


def test_the_input_is_never_the_output(spacy_model, tmp_path):
    write_lines(tmp_path / "text", ["dog sleeps."])
    (tmp_path / "link").symlink_to("text")
    parse = f"fairseq-amr parse --parser {spacy_model} --input link --output text --overwrite"
    assert "also an input" in refused(parse, tmp_path)
    assert (tmp_path / "text").read_text() == "dog sleeps.\n"
