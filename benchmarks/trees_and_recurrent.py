"""What the tree constraint adds to decoding, and `cgru` training against fairseq's `lstm`."""

import argparse
import re
import tempfile
import time
from pathlib import Path

from harness import hardware, timed

from fairseq_amr import Translator
from fairseq_amr.search.tree_constraint import TreeConstraint


def constraint_overhead(model: Path, lines: list[str], batch: int) -> float:
    """Time inside the constraint, over all other time in a real search. Without it, the search would differ."""
    spent = 0.0
    stock = {name: getattr(TreeConstraint, name) for name in ("__init__", "restrict", "reorder")}

    def clocked(method: object) -> object:
        def run(*args: object) -> None:
            nonlocal spent
            start = time.perf_counter()
            method(*args)
            spent += time.perf_counter() - start

        return run

    translator = Translator.load(model, device="cpu")
    translator.translate(lines[:batch], [None] * batch, batch_size=batch)
    for name, method in stock.items():
        setattr(TreeConstraint, name, clocked(method))
    start = time.perf_counter()
    translator.translate(lines, [None] * len(lines), batch_size=batch)
    total = time.perf_counter() - start
    for name, method in stock.items():
        setattr(TreeConstraint, name, method)
    return spent / (total - spent)


def training(data: Path, *flags: object) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as scratch:
        run = timed(
            *["fairseq-train", data, "--user-dir", "fairseq_amr", *flags, "--dropout", 0.3, "--label-smoothing", 0.1],
            *["--optimizer", "adam", "--lr", 1e-4, "--max-tokens", 2048, "--max-update", 40, "--log-interval", 1],
            *["--log-format", "simple", "--no-save", "--disable-validation", "--save-dir", scratch],
        )
    updates = [(at, float(re.findall(r"wpb=([\d.]+)", line)[0])) for at, line in run.lines if "train_inner" in line]
    rate = sum(tokens for _, tokens in updates[10:]) / (updates[-1][0] - updates[9][0])
    return rate, re.findall(r"shared model params: ([\d,]+)", run.text)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a prepared folder to train on")
    parser.add_argument("model", type=Path, help="an exported model that writes trees")
    parser.add_argument("input", type=Path, help="text for it to translate")
    args = parser.parse_args()
    print(hardware())
    lines = args.input.read_text(encoding="utf-8").splitlines()
    for batch, count in ((64, 512), (1, 32)):
        print(f"tree constraint, batch {batch}: +{constraint_overhead(args.model, lines[:count], batch):.1%}")
    ours = training(args.data, "--arch", "cgru", "--criterion", "amr_label_smoothed_cross_entropy")
    sizes = [f"--{name}={size}" for name, size in (("encoder-hidden-size", 256), ("decoder-hidden-size", 288))]
    theirs = training(
        *[args.data, "--task", "translation", "--arch", "lstm", "--criterion", "label_smoothed_cross_entropy", *sizes],
        *["--encoder-bidirectional", "--share-all-embeddings", "--encoder-embed-dim", 256],
        *["--decoder-embed-dim", 256, "--decoder-out-embed-dim", 256],
    )
    for name, (rate, parameters) in (("cgru", ours), ("lstm", theirs)):
        print(f"{name}, fp32: {rate:,.0f} tokens/s with {parameters} parameters")
    print(f"cgru / lstm: {ours[0] / theirs[0]:.2f}x")


if __name__ == "__main__":
    main()
