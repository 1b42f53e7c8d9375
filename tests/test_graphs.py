"""Graph files to Levi graphs."""

import gzip
import json
import random
from xml.etree import ElementTree

import penman
import pytest
from commands import refused, run
from corpora import random_amr

from fairseq_amr.graphs.amr import parse_linearized, parse_penman
from fairseq_amr.graphs.dependencies import parse_conllu
from fairseq_amr.graphs.levi import GraphError
from fairseq_amr.graphs.records import GraphFile, record_from_text


def read(tmp_path, content, name="graphs.amr"):
    """Each record's graph, or None where it fails."""
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    file, graphs = GraphFile.open(path, "conllu" if "conllu" in name else "amr"), []
    for record in file.records():
        try:
            graphs.append(record.parse(file.notation))
        except GraphError:
            graphs.append(None)
    return graphs


def conllu(*rows):
    return "".join("{}\t{}\t_\t_\t_\t_\t{}\t{}\t_\t_\n".format(*row.split()) for row in rows)


def test_levi_graph_keeps_the_written_order():
    graph = parse_penman(
        '(t / try-01~e.2 :ARG1 (r / run-02 :ARG0 c :polarity~3 -) :ARG0-of (c / "cat" :wiki "C" :op1 "A \\"b\\""~e.1))'
    )
    assert graph.labels == [
        "try-01",
        ":ARG1",
        "run-02",
        ":ARG0",
        ":polarity",
        "-",
        ":ARG0-of",
        "cat",
        ":op1",
        '"A "b""',
    ]
    assert sorted(graph.edges) == [(0, 1), (0, 6), (1, 2), (2, 3), (2, 4), (3, 7), (4, 5), (6, 7), (7, 8), (8, 9)]


def test_equal_constants_and_twice_declared_variables_stay_apart():
    graph = parse_penman("(a / and :op1 (x / hen :quant 2) :op2 (x / fox :quant 2) :mod x)")
    assert graph.labels.count("2") == 2
    assert graph.edges[-1] == (len(graph.labels) - 1, graph.labels.index("fox"))


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_have_penmans_triples(seed):
    text = random_amr(random.Random(seed), seed + 1)
    graph, expected = parse_penman(text), penman.decode(text)
    concept = {variable: label for variable, _, label in expected.instances()}
    target_of = dict(graph.edges)
    triples = [
        (graph.labels[parent], graph.labels[role], graph.labels[target_of[role]])
        for parent, role in graph.edges
        if graph.labels[role].startswith(":")
    ]
    wanted = [(concept[a], role, concept.get(b, b)) for a, role, b in expected.edges() + expected.attributes()]
    assert sorted(triples) == sorted(wanted)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(a / b))", "left over"),
        ("(a / b) (c / d)", "left over"),
        ("(a / b :c (d / e)", "not closed"),
        ("(a / b :c", "not closed"),
        ("()", "no concept"),
        ("(a / b :c (d))", "no concept"),
        ("(a / :c d)", "no concept"),
        ("(a / b :c)", "no target"),
        ("None", "None"),
        ("(a / amr-empty)", "amr-empty"),
        ("(a / b :c 1/2)", "not valid"),
        ("word", "not a graph"),
        ("(a / b :c " * 201 + "d" + ")" * 201, "200 levels"),
        ("(a / b :c " * 5000 + "d" + ")" * 5000, "200 levels"),
        ("(a / b" + " :c d" * 1000 + ")", "2,000 nodes"),
    ],
    ids=lambda value: value[:20],
)
def test_failed_graphs_name_their_cause(text, cause):
    with pytest.raises(GraphError, match=cause):
        parse_penman(text)


def test_linearized_amr(tmp_path):
    line = "see :arg ( date-entity year_0 ) :arg-of ( v :mod 1/2 ) :time now"
    expected = '(a / see :arg (b / date-entity :anon (c / year_0)) :arg-of (d / v :mod (e / "1/2")) :time (f / now))'
    assert parse_linearized(line) == parse_penman(expected)
    found = read(tmp_path, f"go :arg he\nthank\nNone\nsee :arg ( i\n{line}\nbe :arg it\n")
    assert [graph and graph.labels[0] for graph in found] == ["go", "thank", None, None, "see", "be"]


def test_conllu_with_multiword_tokens_and_empty_nodes():
    graph = parse_conllu(conllu("1 va 0 root", "2-3 au _ _", "2 à 4 case", "3 le 4 det", "3.1 est _ _", "4 :) 1 obl"))
    assert graph.labels == ['"va"', ":obl", '":)"', ":case", '"à"', ":det", '"le"']
    assert graph.edges == [(0, 1), (1, 2), (2, 3), (3, 4), (2, 5), (5, 6)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["1 a 0 root", "2 b 0 root"], "several roots"),
        (["1 a 0 root", "2 b 3 x", "3 c 2 x"], "cycle"),
        (["1 a 0 root", "2 b 9 x"], "no valid head"),
        (["1 a 0 root", "3 b 1 x"], "not numbered"),
        (["x a 0 root"], "not valid"),
    ],
)
def test_failed_trees_name_their_cause(rows, cause):
    with pytest.raises(GraphError, match=cause):
        parse_conllu(conllu(*rows))


GRAPHS = ["(a / ant\n  :mod (b / big))", '(b / bee\n  :name "# x (y")', "(c / cow\n  :quant 3)", "(d / doe)"]
COMMENTED = [f"# ::id {n}\n# ::snt one\u2028two\rthree\n{graph}" for n, graph in enumerate(GRAPHS)]
FLAT = [" ".join(graph.split()) for graph in GRAPHS]


@pytest.mark.parametrize(
    "content",
    [
        "\n\n".join(GRAPHS),
        "\n".join(GRAPHS) + "\n\n\n",
        "\n".join(FLAT),
        "\n".join(f"  {graph}" for graph in FLAT),
        "\n".join(COMMENTED),
        "# a header\n\n\n" + "\n \t\n\n".join(COMMENTED) + "\n\n# the end\n",
        "\ufeff" + "\n\n".join(COMMENTED).replace("\n", "\r\n"),
        "\n\n".join(f"\ufeff{record}" for record in COMMENTED),
        "\n\n".join(graph.replace("\n", "\n\n") for graph in GRAPHS),
        "\n\n".join(graph.replace("\n", "\n# a remark\n") for graph in GRAPHS),
    ],
)
def test_layouts_give_the_same_graphs(tmp_path, content):
    expected = list(map(parse_penman, GRAPHS))
    assert read(tmp_path, content) == expected
    assert read(tmp_path, gzip.compress(content.encode()), "graphs.amr.gz") == expected


def test_comments_without_a_graph_keep_their_place_without_blank_lines(tmp_path):
    found = read(tmp_path, f"# ::snt a\n{FLAT[0]}\n# ::snt b\n# ::snt c\n{FLAT[2]}\n# ::snt d\n")
    assert found == [parse_penman(FLAT[0]), None, parse_penman(FLAT[2]), None]


@pytest.mark.parametrize("layout", ["blocks", "bare blocks", "lines", "conllu"])
def test_whatever_replaces_one_record_the_others_stay_in_place(tmp_path, layout):
    rng = random.Random(layout)
    bodies = [random_amr(rng, rng.randint(1, 5)) for _ in range(8)]
    if layout == "conllu":
        bodies = [conllu(f"1 w{n} 0 root", "2 . 1 punct").strip() for n in range(8)]
    heads = [f"# ::snt s{n}\n".encode() if layout in ("blocks", "conllu") else b"" for n in range(8)]
    separator, name = b"\n" if layout == "lines" else b"\n\n", f"graphs.{layout}"
    records = [head + body.encode() for head, body in zip(heads, bodies, strict=True)]
    clean = read(tmp_path, separator.join(records), name)
    assert len(clean) == 8 and None not in clean
    pieces = [b"(", b")", b'"', b":", b"/", b"#", b" ", b"\t", b"\r", b"\0", b"\xff", b"\xc2\x85", b"None", b"a", b"1"]
    for _ in range(400):
        at, damaged = rng.randrange(8), bytearray(rng.choice([b"", bodies[0].encode()]))
        for _ in range(rng.randint(1, 9)):
            start = rng.randint(0, len(damaged))
            damaged[start : start + rng.randrange(3)] = rng.choice([*pieces, b"\n", rng.randbytes(3)])
        # What the layout uses to part records cannot be inside one, and a lone comment is a header.
        lines = [line for line in damaged.split(b"\n") if line.decode(errors="replace").strip()[:1] not in ("", "#")]
        junk = (b" " if layout == "lines" else b"\n").join(lines) or b"x"
        found = read(tmp_path, separator.join([*records[:at], heads[at] + junk, *records[at + 1 :]]), name)
        assert found[:at] + found[at + 1 :] == clean[:at] + clean[at + 1 :], junk


def test_inspect_counts_and_lists_failures(tmp_path):
    (tmp_path / "g.amr").write_text(f"{GRAPHS[0]}\n\n(x / y))\n\n{GRAPHS[3]}\n")
    found = json.loads(run("fairseq-amr inspect g.amr --json", tmp_path).out)
    assert (found["graphs"], found["failed"], found["nodes"], found["sizes"]["max"]) == (3, [2], 4, 3)
    assert "g.amr:4 (graph 2): text is left over" in run("fairseq-amr inspect g.amr", tmp_path).out
    assert "left over" in refused("fairseq-amr inspect g.amr --draw 2", tmp_path)
    assert "does not exist" in refused("fairseq-amr inspect none.amr", tmp_path)


def test_inspect_a_folder_agrees_with_its_files(binarized, tmp_path):
    split = json.loads(run("fairseq-amr inspect bin --json", binarized).out)["splits"]["test"]
    file = json.loads(run("fairseq-amr inspect test.amr --data bin --json", binarized).out)
    assert all(split[key] == file[key] for key in ("graphs", "failed", "nodes", "sizes", "unknown_rate"))
    (tmp_path / "new.amr").write_text("(a / dog :mod (b / purple) :mod c)")
    assert (
        json.loads(run(f"fairseq-amr inspect {tmp_path}/new.amr --data bin --json", binarized).out)["unknown_rate"]
        == 0.4
    )
    run(f"fairseq-amr inspect bin --draw 1 --split test --output {tmp_path}/g.svg", binarized)
    assert ":ARG0" in (tmp_path / "g.svg").read_text()


def test_pictures_keep_users_text_as_text(tmp_path):
    (tmp_path / "g.amr").write_text('# ::snt <script>x</script>\n(a / b :c "<img>$\\\\x$&" :d a)')
    run("fairseq-amr inspect g.amr --draw 1", tmp_path)
    page = (tmp_path / "graph-1.html").read_text()
    assert "<script>" not in page and "<img>" not in page
    texts = set(ElementTree.fromstring(page[page.index("<svg") : page.index("</body>")]).itertext())
    assert {'"<img>$\\x$&"', "fully connected", "connected", "default", "reverse"} <= texts
    assert "--overwrite" in refused("fairseq-amr inspect g.amr --draw 1", tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        '(want-01 :ARG0 (boy :name (name :op1 "Al (Jr)")) :ARG1 (go-02))',
        "( <pointer:0> want-01 :ARG0 ( <pointer:1> boy :name ( <pointer:2> name :op1 <lit> Al (Jr) </lit> ) ) "
        ":ARG1 ( <pointer:3> go-02 ) ) </AMR>",
    ],
    ids=["tight brackets", "pointers"],
)
def test_other_one_line_notations_give_the_same_graph(tmp_path, line):
    expected = parse_penman('(w / want-01 :ARG0 (b / boy :name (n / name :op1 "Al (Jr)")) :ARG1 (g / go-02))')
    assert read(tmp_path, f"{line}\n{line}\n") == [expected, expected]


def test_a_pointer_is_a_re_entrancy():
    pointed = parse_linearized("( <pointer:0> wash-01 :ARG0 ( <pointer:1> boy ) :ARG1 <pointer:1> )")
    assert pointed == parse_penman("(w / wash-01 :ARG0 (b / boy) :ARG1 b)")


@pytest.mark.parametrize(
    "line",
    [
        '{"amr": "want :arg0 boy"}',
        "Error while parsing this sentence",
        "Ġ( Ġwant :arg0 Ġboy Ġ)",
        "(d2 / dog :ARG0-of (b1 / bark-01))",
    ],
)
def test_what_is_not_a_graph_fails_in_its_place(tmp_path, line):
    good = "want :arg0 boy\n"
    assert [graph is None for graph in read(tmp_path, f"{good}{line}\n{good}")] == [False, True, False]


@pytest.mark.parametrize("content", ['{"amr": "(w / want :ARG0 (b / boy))"}\n', '[\n "(b / boy)"\n]'])
def test_json_is_refused_by_name(tmp_path, content):
    (tmp_path / "graphs.amr").write_text(content)
    assert "is JSON" in refused("fairseq-amr inspect graphs.amr", tmp_path)


def test_ibms_root_mark_is_not_part_of_the_sentence():
    assert record_from_text("# ::tok Yes . <ROOT>\n(y / yes)").sentence == "Yes ."


def test_trees_are_known_by_their_content_and_no_picture_replaces_them(tmp_path):
    (tmp_path / "TREES.TXT").write_text("1\tdog\t_\t_\t_\t_\t0\troot\t_\t_\n")
    assert "1 graphs, 0 failed" in run("fairseq-amr inspect TREES.TXT", tmp_path).out
    assert "also an input" in refused("fairseq-amr inspect TREES.TXT --draw 1 --output TREES.TXT --overwrite", tmp_path)
