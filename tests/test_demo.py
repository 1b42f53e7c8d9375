"""The demo, whose corpus shows whether the model really reads concepts and edges."""

import demo
import demo_grammar
from commands import run
from corpora import PLUGIN

from fairseq_amr.data.folder import DataFolder, dataset_fingerprint
from fairseq_amr.data.indexed import RowReader, Rows, RowWriter, blocks
from fairseq_amr.graphs.amr import parse_penman


def remove_edges(folder, split):
    import numpy as np

    reader = RowReader(folder.sidecar(split))
    rows = [row.tolist() for block in blocks(np.arange(len(reader))) for row in reader.take(block).split()]
    with RowWriter(folder.sidecar(split)) as writer:
        writer.append(Rows.of([[row[0], 0, *row[2 + 2 * row[1] :]] for row in rows]))
    folder.manifest.sidecars[split].graphs = dataset_fingerprint(folder.sidecar(split))
    folder.manifest.write(folder.manifest_path)


def test_reference_pairs_differ_in_one_edge_alone():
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
    assert "synthetic" in capsys.readouterr().out
    for kind in ("sense", "reference"):
        assert demo.share_right(outputs["amr"], examples, kind) >= 0.95
        assert 0.45 <= demo.share_right(outputs["text-only"], examples, kind) <= 0.5

    remove_edges(DataFolder.open(tmp_path / "bin"), "test")
    edgeless = run(f"fairseq-generate bin {PLUGIN} --path amr/checkpoint_last.pt --beam 1", tmp_path).translations
    assert demo.share_right(edgeless, examples, "reference") <= 0.5
