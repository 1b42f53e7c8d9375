"""Trains a text-only model and an AMR-Transformer on a synthetic corpus, through fairseq's own commands."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import demo_grammar
import sacrebleu

PREFIXES = "-s en -t de --trainpref train --validpref dev --testpref test --destdir bin"
TRAINING = (
    "--user-dir fairseq_amr --arch amr_transformer_tiny --criterion amr_label_smoothed_cross_entropy "
    "--encoder-embed-dim 64 --encoder-layers 1 --decoder-layers 1 --graph-decoder-layers 1 "
    "--encoder-ffn-embed-dim 128 --decoder-ffn-embed-dim 128 --graph-ffn-embed-dim 128 "
    "--dropout 0 --graph-dropout 0 --optimizer adam --adam-betas '(0.9,0.98)' --lr 0.004 --clip-norm 1 "
    "--lr-scheduler polynomial_decay --warmup-updates 100 --total-num-update 1200 --max-update 1200 "
    "--max-tokens 800 --no-epoch-checkpoints --num-workers 0 --distributed-world-size 1"
)
SYSTEMS = {"text-only": "--decoders text", "amr": ""}


def run(command: str, folder: Path) -> str:
    print(f"$ {command}", flush=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    done = subprocess.run(
        shlex.split(command), cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, encoding="utf-8"
    )
    with (folder / "commands.log").open("a", encoding="utf-8") as log:
        log.write(f"$ {command}\n{done.stdout}{done.stderr}")
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def translations(generated: str) -> list[str]:
    found = re.findall(r"^D-(\d+)\t\S+\t(.*)$", generated, re.MULTILINE)
    return [text for _, text in sorted(found, key=lambda pair: int(pair[0]))]


def share_right(outputs: list[str], examples: list[demo_grammar.Example], kind: str) -> float:
    right = [out == example.german for out, example in zip(outputs, examples, strict=True) if example.kind == kind]
    return sum(right) / len(right)


def report(outputs: dict[str, list[str]], examples: list[demo_grammar.Example]) -> None:
    print(f"\n{'':10} {'BLEU':>6}" + "".join(f"{kind:>11}" for kind in demo_grammar.KINDS) + "   (sentences right)")
    for system, lines in outputs.items():
        bleu = sacrebleu.corpus_bleu(lines, [[example.german for example in examples]], force=True).score
        shares = "".join(f"{share_right(lines, examples, kind):>11.0%}" for kind in demo_grammar.KINDS)
        print(f"{system:10} {bleu:6.1f}{shares}")
    for kind in ("sense", "reference"):
        for index in [index for index, example in enumerate(examples) if example.kind == kind][:2]:
            print(f"\n{'source':10} {examples[index].english}\n{'graph':10} {examples[index].amr}")
            for system, lines in outputs.items():
                print(f"{system:10} {lines[index]}  [{'right' if lines[index] == examples[index].german else 'wrong'}]")
    print("\nThis corpus is synthetic, and built so that the graph is needed. It says nothing about real text.")


def main(folder: Path) -> dict[str, list[str]]:
    print(f"Writing a synthetic English-German corpus with AMR graphs to {folder}")
    splits = demo_grammar.generate(demo_grammar.SIZES)
    for earlier_output in ("bin", *SYSTEMS):
        shutil.rmtree(folder / earlier_output, ignore_errors=True)
    demo_grammar.write(splits, folder)
    run(f"fairseq-preprocess {PREFIXES} --joined-dictionary", folder)
    run(f"fairseq-amr binarize {PREFIXES}", folder)
    outputs = {}
    for system, flags in SYSTEMS.items():
        run(f"fairseq-train bin {TRAINING} --save-dir {system} {flags}".strip(), folder)
        generate = f"fairseq-generate bin --user-dir fairseq_amr --path {system}/checkpoint_last.pt --beam 5"
        outputs[system] = translations(run(generate, folder))
    report(outputs, splits["test"])
    return outputs


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__ + " It writes to ./demo-output.").parse_args()
    main(Path("demo-output"))
