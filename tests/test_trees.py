"""Trees as targets: the notation, the constraint, and the commands."""

import json
import random
import re

import conllu
import pytest
from commands import ROOT, refused, run, run_installed
from corpora import (
    PLUGIN,
    PREFIXES,
    SMALL_MODEL,
    TRAIN,
    blocks_of,
    lines_of,
    stored_rows,
    stored_text,
    write_blocks,
    write_corpus,
    write_lines,
)

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.graphs.dependencies import parse_conllu
from fairseq_amr.text.learn_subwords import learn_subwords
from fairseq_amr.trees.notation import delinearize, linearize
from fairseq_amr.trees.tree import projective, read_tree, sentence_of, to_conllu

FORMS = ["the", "cat", "n't", ",", "<close>", "<L:det>", "<form>", "▁", "New York", "ü", "你", "_", "#", "(>"]
SUBWORDS = learn_subwords([" ".join(FORMS)] * 3, 60)
PREPARE = f"fairseq-amr prepare {PREFIXES} --target-tree --vocab-size 200"


def row(number, form, head="_", relation="_"):
    return f"{number}\t{form}\t_\t_\t_\t_\t{head}\t{relation}\t_\t_"


def random_heads(rng, size, crossing):
    heads = [0] * size

    def attach(words, head):
        while words:
            span = words[: rng.randint(1, len(words))] if head else words
            top = rng.randrange(len(span))
            heads[span[top] - 1] = head
            attach(span[:top], span[top])
            attach(span[top + 1 :], span[top])
            words = words[len(span) :]

    attach(rng.sample(range(1, size + 1), size) if crossing else list(range(1, size + 1)), 0)
    return heads


def random_sentence(rng, crossing):
    heads, rows, line, contracted = random_heads(rng, rng.randint(1, 14), crossing), [], "", 0
    for number, head in enumerate(heads, 1):
        form = surface = rng.choice(FORMS)
        if contracted < number < len(heads) and rng.random() < 0.15:
            contracted, surface = number + 1, "du"
            rows.append(row(f"{number}-{number + 1}", surface))
        if number != contracted:
            line += rng.choice(["", " ", " ", "  ", "\t", "\u00a0"]) + surface
        rows.append(row(number, form, head, rng.choice(["det", "nmod:poss"]) if head else "root"))
    return "\n".join(rows), line + rng.choice(["", "", " "])


def columns(text):
    return [
        (fields[0], fields[1], *fields[6:8])
        for fields in (line.split("\t") for line in text.split("\n"))
        if len(fields) > 1
    ]


@pytest.mark.parametrize("crossing", [False, True])
def test_random_trees_come_back(crossing):
    rng, lifted = random.Random(0), 0
    for _ in range(400):
        tree, line = random_sentence(rng, crossing)
        words, moved = projective(read_tree(tree, line))
        back = delinearize(linearize(words, SUBWORDS), SUBWORDS)
        assert back == words and sentence_of(back) == line
        changed = [pair for pair in zip(columns(to_conllu(back)), columns(tree), strict=True) if pair[0] != pair[1]]
        assert len(changed) == moved and all(new[:2] + new[3:] == old[:2] + old[3:] for new, old in changed)
        lifted += moved
    assert bool(lifted) == crossing


def test_the_notation():
    tree = "\n".join(
        [row(1, "the", 2, "det"), row(2, "cat", 3, "nsubj"), row(3, "cat", 0, "root"), row(4, ",", 3, "punct")]
    )
    tokens = linearize(read_tree(tree, "the cat cat,"), SUBWORDS)
    assert " ".join(tokens) == "<T:root> ▁cat <L:nsubj(> ▁cat <L:det> ▁the <close> <R:punct> ,"


def write_trees(folder, **sizes):
    """Each article depends on the next word, and every other word on the third."""
    write_corpus(folder, **sizes)
    for split in ("train", "dev", "test"):
        blocks = []
        for line in lines_of(folder / f"{split}.de"):
            rows = [
                row(
                    n,
                    word,
                    *((0, "root") if n == 3 else (n + 1, "det") if word in ("der", "die", "den") else (3, "dep")),
                )
                for n, word in enumerate(line.split(), 1)
            ]
            blocks.append("\n".join([f"# text = {line}", *rows]))
        write_blocks(folder / f"{split}.de.conllu", blocks)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees")
    write_trees(folder)
    run(PREPARE, folder)
    for name, model in (("transformer", SMALL_MODEL), ("cgru", "--arch cgru --encoder-embed-dim 16 --hidden-size 16")):
        run(f"fairseq-train bin {TRAIN} {model} --lr 1e-9 --max-update 1 --save-dir {name}", folder)
    return folder


def test_no_system_swaps_phrases_where_one_has_tree_targets(tmp_path):
    write_trees(tmp_path, train=4000)
    run(f"{PREPARE} --graph-format none", tmp_path)
    run(f"fairseq-amr prepare {PREFIXES} --graph-format none --destdir plain", tmp_path)
    plan = "fairseq-amr experiment plain --output runs --seeds 1 --dry-run"
    assert "--swap-phrases" in run(plan, tmp_path).out
    assert "--swap-phrases" not in run(f"{plan} --data tree=bin --systems text text@tree", tmp_path).out
    assert "need --swap-phrases 0" in refused(f"fairseq-train bin {TRAIN} {SMALL_MODEL} --swap-phrases 0.5", tmp_path)


GRAMMAR = re.compile(r"T{word}(?:C*[LO]{word})*C*".format(word=r"(?:S*P[PS]*(?:FS*P[PS]*)?|S*FS*P[PS]*)"))


@pytest.mark.parametrize("model", ["transformer", "cgru"])
@pytest.mark.parametrize(
    "search",
    ["--max-len-b 30", "--max-len-b 1", "--min-len 9 --max-len-b 9", "--sampling --max-len-b 40 --temperature 50"],
)
def test_an_untrained_model_writes_only_well_formed_trees(project, model, search):
    generate = f"fairseq-generate bin {PLUGIN} --path {model}/checkpoint_last.pt --beam 6 --nbest 6 --num-workers 0"
    codec, found = DataFolder.open(project / "bin").codec, run(f"{generate} {search}", project).lines("H")
    assert len(found) == len(lines_of(project / "test.de"))
    for tokens in (text.split() for hypotheses in found.values() for _, text in hypotheses):
        kinds = ""
        for token in tokens:
            label = re.fullmatch(r"<([TLR]):.*?(\(?)>", token)
            kinds += {"<close>": "C", "<form>": "F"}.get(token) or (
                ("T" if label[1] == "T" else "O" if label[2] else "L")
                if label
                else "P"
                if codec.subwords.join([token]).strip()
                else "S"
            )
            assert kinds.count("C") <= kinds.count("O")
        assert GRAMMAR.fullmatch(kinds), tokens
        assert len(parse_conllu(to_conllu(codec.tree(tokens))).labels) == 2 * len(re.findall("[TLO]", kinds)) - 1


def test_a_trained_model_gives_sentences_and_trees_everywhere(project):
    schedule = "--max-epoch 12 --validate-interval 12 --save-interval 12 --eval-bleu"
    log = run(f"fairseq-train bin {TRAIN} {SMALL_MODEL} {schedule} --save-dir run", project)
    run("fairseq-amr export run --data bin --output model", project)
    translate = "fairseq-amr translate model --input dev.en --graphs dev.amr"
    sentences, trees = (
        run(translate, project).out,
        conllu.parse(run(f"{translate} --output-format conllu", project).out),
    )
    generated = run(f"fairseq-generate bin {PLUGIN} --path run/checkpoint_last.pt --gen-subset valid", project)
    assert generated.translations == sentences.splitlines() == [tree.metadata["text"] for tree in trees]
    assert [found[0][0] for found in generated.lines("T").values()] == lines_of(project / "dev.de")
    assert "det" in {word["deprel"] for tree in trees for word in tree}
    (project / "out").write_text(sentences)
    bleu = json.loads(run("fairseq-amr score --ref dev.de out --json", project).out)["systems"][0]["bleu"]
    reported = re.findall(r'"valid_bleu": "(.*?)"', log.out + log.err)[-1], re.search(r"BLEU = (\S+)", generated.out)[1]
    assert bleu > 3 and list(map(float, reported)) == pytest.approx([bleu] * 2, abs=0.006)


def test_bad_trees_are_reported_and_never_shift(project, tmp_path):
    write_trees(tmp_path)
    blocks = blocks_of(tmp_path / "dev.de.conllu")
    blocks[0] = blocks[0].replace("3\tdep", "0\troot", 1)
    blocks[1] = blocks[1].replace("\t.\t", "\t!\t")
    write_blocks(tmp_path / "dev.de.conllu", blocks)
    summary = run(PREPARE, tmp_path).err
    assert "(sentence 1): several roots" in summary and "line 2: the tree does not match its line" in summary
    assert stored_text(tmp_path / "bin", "valid", "de") == lines_of(tmp_path / "dev.de")
    clean = stored_rows(project / "bin/valid.en-de.de")
    assert stored_rows(tmp_path / "bin/valid.en-de.de")[2:] == clean[2:]
    write_blocks(tmp_path / "dev.de.conllu", blocks_of(project / "dev.de.conllu")[::-1])
    assert "out of step" in refused(f"{PREPARE} --overwrite", tmp_path)
    run(f"{PREPARE} --overwrite --match-by-sentence", tmp_path)
    assert stored_rows(tmp_path / "bin/valid.en-de.de") == clean


def test_the_europarl_recipe_runs_on_local_files(project, tmp_path, monkeypatch):
    for old, new in (("en", "fr"), ("de", "en"), ("de.conllu", "en.conllu")):
        write_lines(tmp_path / f"train.{new}", lines_of(project / f"train.{old}"))
    monkeypatch.setenv("HOLDOUT", "5")
    run_installed(f"bash {ROOT}/preprocess/europarl_fr_en.sh 50 {tmp_path}", ROOT)
    assert stored_text(tmp_path / "tree-50", "test", "en") == lines_of(tmp_path / "plain-50/test.fr-en.raw.en")
