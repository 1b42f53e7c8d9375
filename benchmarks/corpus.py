"""A generated corpus with the sizes of real text and its graphs."""

import random
import string
from pathlib import Path


def generate(folder: Path, sentences: int, words: int, nodes: int) -> None:
    """`train`, `dev` and `test`. Lengths vary around `words` and `nodes`, and word frequencies follow Zipf's law."""
    rng = random.Random(0)
    vocabulary = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 6))) for _ in range(5000)]
    weights = [1 / rank for rank in range(1, len(vocabulary) + 1)]

    def graph(concepts: list[str]) -> str:
        children: list[list[int]] = [[] for _ in concepts]
        for node in range(1, len(concepts)):
            children[rng.randrange(node // 2, node)].append(node)

        def written(node: int) -> str:
            parts = [f" :ARG{rng.randrange(3)} {written(child)}" for child in children[node]]
            return f"(v{node} / {concepts[node]}{''.join(parts)})"

        return written(0)

    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", sentences), ("dev", 16), ("test", sentences // 3)):
        files: dict[str, list[str]] = {"en": [], "de": [], "amr": []}
        for _ in range(count):
            scale = rng.uniform(0.5, 1.5)
            source, target = (rng.choices(vocabulary, weights, k=round(words * scale)) for _ in range(2))
            concepts = rng.choices(source, k=max(1, round(nodes * scale * rng.uniform(0.35, 0.65))))
            files["en"].append(" ".join(source))
            files["de"].append(" ".join(target))
            files["amr"].append(f"# ::snt {' '.join(source)}\n{graph(concepts)}\n")
        for ending, lines in files.items():
            (folder / f"{split}.{ending}").write_text("\n".join(lines) + "\n", encoding="utf-8")
