"""Graphs are paired with the right lines, or refused."""

import random
import re
import string

import pytest
from corpora import write_blocks, write_lines

from fairseq_amr.corpus.graph_alignment import AlignOptions, align_graphs
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.records import GraphFile


def align(tmp_path, lines, graphs, **options):
    write_lines(tmp_path / "text", lines)
    write_blocks(tmp_path / "graphs", graphs)
    file = GraphFile.open(tmp_path / "graphs", "amr")
    return align_graphs(tmp_path / "text", file, tmp_path / "store", AlignOptions(**options))


def parting_line(tmp_path, lines, graphs):
    with pytest.raises(UserError) as error:
        align(tmp_path, lines, graphs)
    return int(re.search(r"part (?:at|near) line (\d+)", str(error.value))[1])


def carrying(sentence, key="::snt"):
    return f"# {key} {sentence}\n(a / thing)"


def corpus(size, with_sentences):
    """Pairs of neighbours that differ by one word, and graphs that name most of a line's words."""
    rng = random.Random(size)
    words = ["".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(300)]
    rows = []
    for _ in range(size // 2):
        shared = rng.sample(words, 9)
        rows += [[*shared, last] for last in rng.sample(words, 2)]
    lines = [" ".join(row) for row in rows]
    if with_sentences:
        return lines, list(map(carrying, lines))
    concepts = [rng.sample(row, 5) + rng.sample(words, 2) for row in rows]
    return lines, ["(a / and " + " ".join(f":op (x / {word}-01)" for word in own) + ")" for own in concepts]


@pytest.mark.parametrize("seed", range(25))
def test_a_removed_duplicated_or_swapped_graph_is_caught_with_its_line(tmp_path, seed):
    lines, graphs = corpus(200, with_sentences=True)
    at, other = sorted(random.Random(seed).sample(range(200), 2))
    assert parting_line(tmp_path, lines, graphs[:at] + graphs[at + 1 :]) == at + 1
    assert parting_line(tmp_path, lines, graphs[: at + 1] + graphs[at:]) == at + 2
    for partner in (other, at + 1):
        swapped = list(graphs)
        swapped[at], swapped[partner] = graphs[partner], graphs[at]
        assert parting_line(tmp_path, lines, swapped) == at + 1


@pytest.mark.parametrize("offset", [1, -1, 2, 20])
@pytest.mark.parametrize("start", [0, 131, 350])
def test_a_shift_of_fifty_lines_is_caught_without_sentences(tmp_path, start, offset):
    lines, graphs = corpus(400, with_sentences=False)
    assert align(tmp_path, lines, graphs).graph_of_line.tolist() == list(range(400))
    stretch = graphs[start : start + 50]
    graphs[start : start + 50] = stretch[offset:] + stretch[:offset]
    assert abs(parting_line(tmp_path, lines, graphs) - start) < 12


def test_wholly_shuffled_graphs_without_sentences_are_caught(tmp_path):
    lines, graphs = corpus(400, with_sentences=False)
    assert parting_line(tmp_path, lines, random.Random(0).sample(graphs, 400)) < 12


@pytest.mark.parametrize(
    "line",
    [
        'He said, "Don\'t use R&D::x [ü]!"',
        "he said , &quot; don &apos;t use R &amp; D : : x &#91; ü &#93; ! &quot;",
        "He sa@@ id , &@@ quot@@ ; Don &ap@@ os;t use R &amp; D x u\u0308",
        "▁He ▁sa id ▁Don ' t ▁use ▁R & D x <0xC3> <0xBC>",
    ],
)
@pytest.mark.parametrize("key", ["::snt", "::id 1 ::tok"])
def test_tokenization_does_not_count_as_a_difference(tmp_path, line, key):
    assert align(tmp_path, [line], [carrying("He said, “Don’t use R&D::x -LRB- ü -RRB-!”", key)]).inexact == 0


def test_a_close_sentence_is_counted_unless_a_neighbour_matches(tmp_path):
    lines = ["A man is playing a large flute.", "Something else."]
    graphs = [carrying("A man is playing a larger flute."), carrying(lines[1])]
    assert align(tmp_path, lines, graphs).inexact == 1
    lines[1] = "A man is playing a larger flute."
    assert parting_line(tmp_path, lines, [carrying(lines[1])] * 2) == 1


def test_match_by_sentence(tmp_path):
    lines = ["Go?", "Stay.", "", "Go.", "Lost.", "Stay."]
    aligned = align(
        tmp_path, lines, list(map(carrying, ["Go.", "stay", "Spare", "Go?", "stay"])), match_by_sentence=True
    )
    assert aligned.graph_of_line.tolist() == [3, 1, -1, 0, -1, 4]
    assert aligned.failed_lines.tolist() == [4]


def test_blank_lines_may_be_skipped_or_kept(tmp_path):
    lines = ["One.", "", "Two.", " "]
    assert align(tmp_path, lines, [carrying("One."), carrying("Two.")]).graph_of_line.tolist() == [0, -1, 1, -1]
    kept = align(tmp_path, lines, [carrying("One."), "# ::id 2", carrying("Two."), "# ::id 4"])
    assert kept.graph_of_line.tolist() == [0, 1, 2, 3] and not len(kept.failed_lines)


def test_an_empty_line_among_one_line_graphs_is_a_place_or_a_stray(tmp_path):
    graphs = ["(a / ant)\n(b / bee)\n\n(c / cow)\n(d / doe)"]
    assert align(tmp_path, ["ant", "bee", "lost", "cow", "doe"], graphs).failed_lines.tolist() == [2]
    assert align(tmp_path, ["ant", "bee", "cow", "doe"], graphs).graph_of_line.tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("size", "failed", "limit", "accepted"),
    [
        (20, 10, None, True),
        (20, 11, None, False),
        (1000, 20, None, True),
        (1000, 21, None, False),
        (20, 1, 0, False),
        (100, 30, 0.3, True),
        (100, 30, 29, False),
    ],
)
def test_failure_limit(tmp_path, size, failed, limit, accepted):
    lines, graphs = corpus(size, with_sentences=True)
    graphs[:failed] = [graph + ")" for graph in graphs[:failed]]
    if accepted:
        assert f"{failed} failed" in align(tmp_path, lines, graphs, max_failed=limit).summary()
    else:
        with pytest.raises(UserError, match=r"(?s)--max-failed.*graphs:1 \(sentence 1\): text is left over"):
            align(tmp_path, lines, graphs, max_failed=limit)
