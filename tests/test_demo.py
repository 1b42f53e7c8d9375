"""The demo, whose corpus shows whether the model really reads concepts and edges."""

import demo
import demo_grammar

from fairseq_amr.graphs.amr import parse_penman


def test_reference_pairs_differ_in_one_edge_alone():
    """So only a model that reads edges can get more than half of them right."""
    splits = demo_grammar.generate(demo_grammar.SIZES)
    assert not {example.english for example in splits["train"]} & {example.english for example in splits["test"]}
    examples = [example for example in splits["test"] if example.kind == "reference"]
    assert len(examples) > 100
    for first, second in zip(examples[::2], examples[1::2], strict=True):
        one, other = parse_penman(first.amr), parse_penman(second.amr)
        assert (first.english, one.labels) == (second.english, other.labels)
        assert first.german != second.german and len(set(one.edges) - set(other.edges)) == 1


def test_the_graph_settles_what_the_text_leaves_open(tmp_path, capsys):
    outputs, examples = demo.main(tmp_path), demo_grammar.generate(demo_grammar.SIZES)["test"]
    printed = capsys.readouterr().out
    assert "synthetic" in printed and "--beam 5" in printed
    for kind in ("sense", "reference"):
        assert demo.share_right(outputs["amr"], examples, kind) >= 0.95
        assert 0.45 <= demo.share_right(outputs["text-only"], examples, kind) <= 0.5
