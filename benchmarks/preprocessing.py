"""`binarize` against bare penman, and `prepare` on a corpus repeated to millions of pairs."""

import argparse
import sys
import tempfile
from pathlib import Path
from xml.sax.saxutils import escape

import corpus
from harness import hardware, timed

PENMAN = "import penman, sys; print(sum(1 for _ in penman.iterparse(open(sys.argv[1], encoding='utf-8'))))"


def repeat(prefix: Path, endings: list[str], pairs: int, output: Path) -> int:
    lines = Path(f"{prefix}.{endings[0]}").read_bytes().count(b"\n")
    times = -(-pairs // lines)
    for ending in endings:
        content = Path(f"{prefix}.{ending}").read_bytes() + b"\n" * (ending == "amr")
        with Path(f"{output}.{ending}").open("wb") as file:
            file.writelines([content] * times)
    return lines * times


def tables(prefix: Path, languages: list[str], pairs: int, scratch: Path) -> None:
    """`prepare` on the same text as two files, as TSV and as TMX."""
    count = repeat(prefix, languages, pairs, scratch / "plain")
    sides = [(scratch / f"plain.{language}").open(encoding="utf-8") for language in languages]
    with (scratch / "t.tsv").open("w", encoding="utf-8") as tsv, (scratch / "t.tmx").open("w", encoding="utf-8") as tmx:
        tmx.write("<tmx><body>\n")
        for lines in zip(*sides, strict=True):
            cells = [line.rstrip("\n").replace("\t", " ") for line in lines]
            tsv.write("\t".join(cells) + "\n")
            texts = (escape("".join(filter(str.isprintable, cell))) for cell in cells)
            variants = (
                f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in zip(languages, texts, strict=True)
            )
            tmx.write(f"<tu>{''.join(variants)}</tu>\n")
        tmx.write("</body></tmx>\n")
    flags = ["-s", languages[0], "-t", languages[1], "--destdir", scratch / "text-bin", "--overwrite", "--workers", 2]
    runs = {
        name: timed("fairseq-amr", "prepare", *flags, "--trainpref", scratch / name)
        for name in ("plain", "t.tsv", "t.tmx")
    }
    for name, run in runs.items():
        ratio = run.seconds / runs["plain"].seconds
        print(
            f"{name}, {count:,} pairs: {run.seconds:.0f} s, {ratio:.2f}x plain, {run.peak_megabytes:,.0f} MB",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, nargs="?", help="PREFIX.{SRC,TGT,amr} (default: a generated corpus)")
    parser.add_argument("-s", default="en")
    parser.add_argument("-t", default="de")
    parser.add_argument("--graphs", type=int, default=100_000, help="size for binarize")
    parser.add_argument("--pairs", type=int, nargs="*", default=[450_000, 4_500_000], help="sizes for prepare")
    parser.add_argument("--tables", type=int, nargs="*", default=[1_000_000], help="sizes for TSV and TMX")
    args = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if args.prefix is None:
            corpus.generate(scratch, 10_000, words=20, nodes=24)
        prefix, big, endings = args.prefix or scratch / "train", scratch / "big", [args.s, args.t, "amr"]
        flags = ["-s", args.s, "-t", args.t, "--trainpref", big, "--destdir"]

        count = repeat(prefix, endings, args.graphs, big)
        timed("fairseq-preprocess", *flags, scratch / "stock", "--joined-dictionary", "--workers", 2)
        penman = timed(sys.executable, "-c", PENMAN, f"{big}.amr").seconds
        print(f"penman.iterparse: {count / penman:,.0f} graphs/s")
        for workers in (1, 2):
            seconds = timed(
                "fairseq-amr", "binarize", *flags, scratch / "stock", "--overwrite", "--workers", workers
            ).seconds
            print(
                f"binarize, {workers} worker(s): {count / seconds:,.0f} graphs/s, {penman / seconds:.2f}x", flush=True
            )

        for pairs in args.tables:
            tables(prefix, [args.s, args.t], pairs, scratch)
        for pairs in args.pairs:
            count = repeat(prefix, endings, pairs, big)
            run = timed("fairseq-amr", "prepare", *flags, scratch / "bin", "--overwrite", "--workers", 2)
            training = timed(
                *["fairseq-train", scratch / "bin", "--user-dir", "fairseq_amr", "--arch", "amr_transformer_tiny"],
                *["--optimizer", "adam", "--max-tokens", 2048, "--max-update", 1, "--no-save", "--disable-validation"],
                *["--valid-subset", "train", "--save-dir", scratch / "none"],
            )
            opened = next(at for at, line in training.lines if "Start iterating" in line)
            print(
                f"prepare, {count:,} pairs: {run.seconds:.0f} s, {count / run.seconds:,.0f} pairs/s, "
                f"largest process {run.peak_megabytes:,.0f} MB; training starts after {opened:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
