"""A trained model: each precision's speed and BLEU, `translate` against fairseq-generate, and `score`."""

import argparse
import json
import re
import tempfile
from pathlib import Path

from harness import hardware, timed
from preprocessing import repeat

COMMANDS = [
    "import",
    "attention",
    "parse",
    "prepare",
    "binarize",
    "inspect",
    "export",
    "translate",
    "score",
    "experiment",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data", type=Path, help="its data folder")
    parser.add_argument("prefix", type=Path, help="the raw test set, as PREFIX.{SRC,TGT,amr}")
    parser.add_argument("-s", default="en")
    parser.add_argument("-t", default="de")
    parser.add_argument("--lines", type=int, nargs="*", default=[10_000, 100_000], help="sizes for translate's memory")
    args = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        scratch, references = Path(folder), f"{args.prefix}.{args.t}"
        export = timed("fairseq-amr", "export", args.checkpoint, "--data", args.data, "--output", scratch / "model")

        def translate(prefix: Path, *flags: object) -> object:
            inputs = ["--input", f"{prefix}.{args.s}", "--graphs", f"{prefix}.amr"]
            return timed("fairseq-amr", "translate", scratch / "model", *inputs, *flags)

        for precision in ("fp32", "bf16", "int8"):
            generated = timed(
                *["fairseq-generate", args.data, "--user-dir", "fairseq_amr", "--path", args.checkpoint],
                *["--precision", precision, "--remove-bpe", "sentencepiece"],
            )
            (scratch / "generated").write_text(generated.text, encoding="utf-8")
            scored = timed(
                "fairseq-amr", "score", "--ref", references, scratch / "generated", "--metrics", "bleu", "--json"
            )
            rate = re.findall(r"([\d.]+) sentences/s", generated.text)[0]
            ratio = generated.seconds / translate(args.prefix, "--precision", precision).seconds
            bleu = json.loads(scored.text)["systems"][0]["bleu"]
            print(f"{precision}: {rate} sentences/s, {bleu:.2f} BLEU; translate is {ratio:.2f}x as fast, start to end")

        found = sorted((int(n), text) for n, text in re.findall(r"^D-(\d+)\t\S+\t(.*)", generated.text, re.MULTILINE))
        (scratch / "out").write_text("".join(f"{text}\n" for _, text in found), encoding="utf-8")
        for metrics in (["bleu", "chrf", "ter"], ["bleu"]):
            theirs = timed("sacrebleu", references, "-i", scratch / "out", "-m", *metrics, "--confidence").seconds
            bare = timed("sacrebleu", references, "-i", scratch / "out", "-m", *metrics).seconds
            command = ["fairseq-amr", "score", "--ref", references, scratch / "out", "--metrics", ",".join(metrics)]
            ours, ours_bare = timed(*command).seconds, timed(*command, "--resamples", 0).seconds
            print(f"score {metrics}: {theirs / ours:.2f}x sacrebleu with intervals, {bare / ours_bare:.2f}x without")

        slowest = max(timed("fairseq-amr", command, "--help").seconds for command in COMMANDS)
        print(f"slowest --help: {slowest:.2f} s; export: {export.seconds:.1f} s", flush=True)
        for lines in args.lines:
            count = repeat(args.prefix, [args.s, "amr"], lines, scratch / "big")
            run = translate(scratch / "big", "--beam", 1)
            print(f"translate --beam 1, {count:,} lines: {run.seconds:.0f} s, {run.peak_megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
