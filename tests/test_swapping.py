"""Training pairs made by swapping phrases."""

import random
import re
from itertools import accumulate

import pytest
import torch
from commands import logged, refused, run
from corpora import SMALL_MODEL, TRAIN, random_amr, stored_rows, write_blocks, write_lines

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.spelling import Spelling
from fairseq_amr.data.vocabulary import END, SPECIAL_SYMBOLS, graph_row
from fairseq_amr.graphs.amr import parse_penman
from fairseq_amr.graphs.levi import is_role
from fairseq_amr.swapping.links import find_links
from fairseq_amr.swapping.phrases import Pair, PhraseBook, WordEdges
from fairseq_amr.swapping.subtrees import AnchoredGraph

ENGLISH = "cat dog fish bird horse goat house river", "big small old red new good", "sees eats likes finds"
# Nouns, adjectives and verbs, and what stands between words.
LANGUAGES = {
    "de": ("Katze Hund Fisch Vogel Pferd Ziege Haus Fluß", "groß klein alt rot neu gut", "sieht ißt mag findet", " "),
    "th": ("แมว หมา ปลา นก ม้า แพะ บ้าน คลอง", "ใหญ่ เล็ก เก่า แดง สด ดี", "เห็น กิน ชอบ พบ", ""),
    "yo": ("ológbò ajá ẹja ẹyẹ ẹṣin ewúrẹ́ ilé odò", "ńlá kékeré àtijọ́ pupa tuntun rere", "rí jẹ fẹ́ràn wá", " "),
    "fa": ("گربه سگ ماهی پرنده اسب بز خانه رود", "بزرگ کوچک پیر سرخ نو خوب", "می\u200cبیند خورد خواست یافت", " "),
    "ja": ("猫 犬 魚 鳥 馬 山羊 家 川", "大きい 小さな 古 赤 新 良", "見る 食べた 好む 探す", ""),
}


def translation(sentence, language):
    """The verb goes last, and an adjective follows its noun."""
    *kinds, space = LANGUAGES[language]
    word_for = dict(zip(" ".join(ENGLISH).split(), " ".join(kinds).split(), strict=True))
    subject, verb, thing = re.split(f"({ENGLISH[2].replace(' ', '|')})", sentence)
    return space.join(word_for[word] for part in (subject, thing, verb) for word in reversed(part.split()))


def write_toy_corpus(folder, language):
    rng, sentences, trees = random.Random(0), [], []
    nouns, adjectives, verbs = map(str.split, ENGLISH)
    for _ in range(300):
        subject, thing = (rng.sample(adjectives, rng.randint(0, 1)) + rng.sample(nouns, 1) for _ in range(2))
        words, verb = [*subject, rng.choice(verbs), *thing], len(subject) + 1
        arcs = [(verb - 1, "amod")] * (len(subject) - 1) + [(verb, "nsubj"), (0, "root")]
        arcs += [(len(words), "amod")] * (len(thing) - 1) + [(verb, "obj")]
        rows = enumerate(zip(words, arcs, strict=True), 1)
        trees.append("\n".join(f"{n}\t{word}\t_\tX\t_\t_\t{head}\t{role}\t_\t_" for n, (word, (head, role)) in rows))
        sentences.append(" ".join(words))
    write_lines(folder / "train.en", sentences)
    write_lines(folder / f"train.{language}", [translation(sentence, language) for sentence in sentences])
    write_blocks(folder / "train.en.conllu", trees)
    return sentences


def swapped_text(folder, language, vocabulary, with_graphs):
    flags = f"--graph-format conllu --vocab-size {vocabulary}"
    run(f"fairseq-amr prepare -s en -t {language} --trainpref train --destdir bin {flags}", folder)
    data, rng = DataFolder.open(folder / "bin"), random.Random(0)
    files = data.text("train", "en"), data.text("train", language), data.sidecar("train"), data.anchors("train")
    pairs = [
        Pair(source, target, AnchoredGraph.read(*graph) if with_graphs else None)
        for source, target, *graph in zip(*map(stored_rows, files), strict=True)
    ]
    spelling = data.anchoring.spelling
    book = PhraseBook(pairs, spelling, spelling)
    swapped = filter(None, (book.swapped(index, rng.random(), rng.random()) for index in range(len(pairs))))
    return [(spelling.text(pair.source).strip(), spelling.text(pair.target).strip()) for pair in swapped]


@pytest.mark.parametrize("language", LANGUAGES)
def test_swapped_subtrees_give_new_and_right_translations(tmp_path, language):
    known = write_toy_corpus(tmp_path, language)
    swapped = swapped_text(tmp_path, language, 110, with_graphs=True)
    assert sum(source not in known for source, _ in swapped) > 150
    assert sum(target == translation(source, language) for source, target in swapped) > 0.9 * len(swapped)


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_swap_cuts_no_word_and_parts_no_mark_from_its_letter(tmp_path, language):
    write_toy_corpus(tmp_path, language)
    swapped = swapped_text(tmp_path, language, 75, with_graphs=False)
    assert len(swapped) > 50
    assert {word for source, _ in swapped for word in source.split()} <= set(" ".join(ENGLISH).split())
    *kinds, space = LANGUAGES[language]
    units = str.split if space else re.compile(".[\u0e31\u0e34-\u0e3a\u0e47-\u0e4e]*").findall
    assert {unit for _, target in swapped for unit in units(target)} <= set(units(" ".join(kinds)))


@pytest.mark.parametrize(
    "pieces",
    [
        "▁ม ้ | า | กิน",
        "▁ 猫 <0xE7> <0x8A> <0xAC> | が | 。",
        "▁Hau s | , | ▁ ọ ̀ r",
        "▁می \u200c روم | ؟",
        "Hau@@ s | 3@@ 5",
    ],
)
def test_where_a_phrase_may_start_and_end(pieces):
    runs = [run.split() for run in pieces.split("|")]
    symbols = [*SPECIAL_SYMBOLS, *(piece for run in runs for piece in run)]
    cuts = WordEdges(Spelling(symbols, None)).cuts([*range(len(SPECIAL_SYMBOLS), len(symbols)), END])
    assert cuts == list(accumulate(map(len, runs), initial=0))


def test_links_follow_word_order_where_a_word_is_repeated():
    rng = random.Random(0)
    sources = [rng.choices(range(4, 16), k=rng.randint(1, 12)) for _ in range(300)]
    links = find_links(sources, [[word + 100 for word in source] for source in sources])
    assert links == [[(place, place) for place in range(len(source))] for source in sources]
    assert find_links([], []) == []


def test_a_swapped_graph_is_the_graph_of_the_swapped_text():
    """Each node that is no role has one piece, in written order."""
    rng, numbers, swaps = random.Random(0), {}, 0

    def read(text):
        graph = parse_penman(text)
        row = graph_row(graph, lambda label: (numbers.setdefault(label, len(numbers) + 4), END))
        nodes = [node for node, label in enumerate(graph.labels) if not is_role(label)]
        return AnchoredGraph.read(row, [number for node in [*nodes, -1] for number in (node + 1, 0)])

    def bracketed(text, concept):
        start = [found.start() for found in re.finditer(r"\(|(?<=:polarity )|(?<=:op1 )", text)][concept]
        if text[start] != "(":
            return start, start + len(re.match(r'-|"New York"', text[start:])[0])
        return start, next(
            end for end in range(start + 1, 9999) if text.count("(", start, end) == text.count(")", start, end)
        )

    for _ in range(150):
        texts = random_amr(rng, rng.randint(2, 12)), random_amr(rng, rng.randint(2, 12)).replace("v", "w")
        graphs = list(map(read, texts))
        subtrees = [list(graph.subtrees()) for graph in graphs]
        if all(subtrees):
            old, new = map(rng.choice, subtrees)
            (start, end), (new_start, new_end) = bracketed(texts[0], old[1].start), bracketed(texts[1], new[1].start)
            expected = read(texts[0][:start] + texts[1][new_start:new_end] + texts[0][end:])
            found = AnchoredGraph.read(*graphs[0].swapped(*old[:2], graphs[1], *new[:2]).rows())
            assert (found.labels, found.node_of) == (expected.labels, expected.node_of)
            assert sorted(found.edges) == sorted(expected.edges)
            swaps += 1
    assert swaps > 80


@pytest.mark.parametrize(
    "system",
    ["", "--decoders text", "--encoder-integration anchored --decoders text --graph-control chain --consistency 1"],
    ids=["graphs", "text", "chain"],
)
def test_training_swaps_alike_after_a_stop(binarized, tmp_path, system):
    def weights(name, flags):
        run(f"fairseq-train bin {TRAIN} {SMALL_MODEL} {system} --save-dir {tmp_path / name} {flags}", binarized)
        return torch.load(tmp_path / name / "checkpoint_last.pt")["model"]["encoder.embed_tokens.weight"]

    swapping = "--max-epoch 2 --swap-phrases 0.7"
    weights("stopped", f"{swapping} --save-interval-updates 1 --stop-time-hours 0.000001")
    whole = weights("whole", swapping)
    assert weights("stopped", swapping).equal(whole)
    assert not torch.allclose(weights("plain", "--max-epoch 2"), whole, atol=1e-3)


def test_training_ends_on_real_pairs(binarized):
    def losses(flags):
        train = f"fairseq-train bin {TRAIN} {SMALL_MODEL} --lr 0 --max-epoch 4 --no-save"
        return logged(run(f"{train} {flags}", binarized), "train_loss")

    same = [own == real for own, real in zip(losses("--swap-phrases 1"), losses(""), strict=True)]
    assert same == [False, False, False, True]


def test_a_share_above_one_is_refused(binarized):
    assert "between 0 and 1" in refused(
        f"fairseq-train bin {TRAIN} {SMALL_MODEL} --max-update 1 --no-save --swap-phrases 50", binarized
    )
