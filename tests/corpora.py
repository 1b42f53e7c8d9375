"""Small corpora and the flags that train on them."""

import demo_grammar

from fairseq_amr.data.folder import DataFolder

PREFIXES = "-s en -t de --trainpref train --validpref dev --testpref test --destdir bin"
PLUGIN = "--user-dir fairseq_amr"
OPTIMIZE = "--optimizer adam --lr 0.005 --max-tokens 600 --num-workers 0 --log-format json"
TRAIN = f"{PLUGIN} --criterion amr_label_smoothed_cross_entropy {OPTIMIZE}"
SMALL_MODEL = (
    "--arch amr_transformer_tiny --encoder-embed-dim 32 --encoder-layers 1 --decoder-layers 1 "
    "--graph-encoder-layers 1 --graph-decoder-layers 1 --dropout 0.05 --graph-dropout 0.05"
)
STOCK_MODEL = (
    "--arch transformer --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 --decoder-embed-dim 32 "
    "--encoder-ffn-embed-dim 32 --decoder-ffn-embed-dim 32"
)


def write_corpus(folder, seed=1, **sizes):
    splits = demo_grammar.generate({"train": 150, "dev": 10, "test": 12, **sizes}, seed)
    demo_grammar.write(splits, folder)
    return splits


def lines_of(path):
    return path.read_bytes().decode().split("\n")[:-1]


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def blocks_of(path):
    return path.read_text(encoding="utf-8").strip().split("\n\n")


def write_blocks(path, blocks):
    write_lines(path, [f"{block}\n" for block in blocks])


def random_amr(rng, concepts, words=("go-02", "boy", "want-01", "tree", "little", "and")):
    """A random graph with constants, and re-entrancies that point both ways."""
    children = {node: [] for node in range(concepts)}
    for node in range(1, concepts):
        children[rng.randrange(max(0, node - 8), node) if concepts < 100 else rng.randrange(node)].append(node)

    def written(node):
        parts = [f":ARG{rng.randrange(3)} {written(child)}" for child in children[node]]
        if rng.random() < 0.3:
            parts.append(rng.choice([f":mod v{rng.randrange(concepts)}", ":polarity -", ':op1 "New York"']))
        return f"(v{node} / {' '.join([rng.choice(words), *parts])})"

    return written(0)


def stored_rows(prefix):
    """Read by fairseq's own reader."""
    from fairseq.data.indexed_dataset import MMapIndexedDataset

    dataset = MMapIndexedDataset(str(prefix))
    return [dataset[index].tolist() for index in range(len(dataset))]


def stored_graphs(root, split):
    folder = DataFolder.open(root)
    return [folder.vocabulary.decode(row) for row in stored_rows(folder.sidecar(split))]


def stored_text(root, split, language):
    from fairseq.data import Dictionary

    folder = DataFolder.open(root)
    dictionary = Dictionary.load(str(folder.dictionary(language)))
    rows = stored_rows(folder.text(split, language))
    return [folder.codec.decode([dictionary[token] for token in row[:-1]]) for row in rows]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}
