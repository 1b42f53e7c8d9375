"""An imported T5 model on the same weights as `transformers` in fine-tuning, and CTranslate2 in decoding."""

import argparse
import json
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import hardware, timed

import fairseq_amr.register
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import RowReader

from fairseq import options, tasks  # isort: skip
from fairseq.dataclass.utils import convert_namespace_to_omegaconf  # isort: skip


def first_batches(flags: list[str], data: DataFolder, count: int, task_prefix: str) -> list[list[list[str]]]:
    """The text of the batches that fairseq-train begins with."""
    config = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), flags))
    task = tasks.setup_task(config.task)
    task.load_dataset("train")
    sizes = {"max_tokens": config.dataset.max_tokens, "required_batch_size_multiple": 8, "seed": config.common.seed}
    batches = task.get_batch_iterator(task.dataset("train"), **sizes).next_epoch_itr()

    def lines(ids: np.ndarray, language: str) -> list[str]:
        rows = RowReader(data.text("train", language)).take(ids).split()
        return [data.codec.join([data.source_symbols[token] for token in row[:-1]]) for row in rows]

    ids = [next(batches)["id"].numpy() for _ in range(count)]
    return [[[task_prefix + line for line in lines(own, data.source)], lines(own, data.target)] for own in ids]


def training(args: argparse.Namespace, scratch: Path, task_prefix: str) -> None:
    prepare = ["--model", scratch / "base", "--trainpref", args.corpus, "--graph-format", "none"]
    timed("fairseq-amr", "prepare", *prepare, "--destdir", scratch / "bin")
    updates = args.updates + 2
    flags = f"{scratch}/bin --user-dir fairseq_amr --finetune-from-model {scratch}/base --optimizer adam --lr 1e-6"
    flags += " --criterion amr_label_smoothed_cross_entropy --clip-norm 1 --max-tokens 1024 --no-save --num-workers 0"
    flags += f" --disable-validation --valid-subset train --log-format simple --log-interval 1 --max-update {updates}"
    batches = first_batches(flags.split(), DataFolder.open(scratch / "bin"), updates, task_prefix)
    for precision in ("bf16", "fp32"):
        run = timed("fairseq-train", *flags.split(), "--save-dir", scratch / "run", *["--bf16"] * (precision == "bf16"))
        logged = [(at, float(re.findall(r"wpb=([\d.]+)", line)[0])) for at, line in run.lines if "train_inner" in line]
        ours = sum(tokens for _, tokens in logged[2:]) / (logged[-1][0] - logged[1][0])
        (scratch / "job.json").write_text(json.dumps({"name": args.name, "batches": batches, "precision": precision}))
        peer = timed(sys.executable, Path(__file__).with_name("transformers_peer.py"), scratch / "job.json")
        theirs = float(peer.text.split()[-1])
        print(
            f"fine-tuning, {precision}: {ours:,.0f} tokens/s, {ours / theirs:.2f}x transformers, "
            f"in {run.peak_megabytes / peer.peak_megabytes:.2f} of its memory",
            flush=True,
        )


def decoding(args: argparse.Namespace, scratch: Path, task_prefix: str) -> None:
    import ctranslate2_peer
    from transformers import AutoTokenizer

    convert = "from ctranslate2.converters.transformers import main; main()"
    timed(sys.executable, "-c", convert, "--model", args.name, "--output_dir", scratch / "peer")
    lines, tokenizer = args.text.read_text(encoding="utf-8").splitlines(), AutoTokenizer.from_pretrained(args.name)
    translator = fairseq_amr.Translator.load(scratch / "base", "int8")
    translator.translate(lines[:2])
    for one_by_one, sample in ((False, lines[: args.sentences]), (True, lines[: args.sentences // 12])):
        start = time.perf_counter()
        for part in ([line] for line in sample) if one_by_one else [sample]:
            translator.translate(part, split=False)
        ours = len(sample) / (time.perf_counter() - start)
        pieces = [[*tokenizer.tokenize(task_prefix + line), "</s>"] for line in sample]
        theirs, setting = ctranslate2_peer.fastest(scratch / "peer", pieces, one_by_one)
        job = "one sentence at a time" if one_by_one else "in bulk"
        print(f"{job}, int8: {ours:.1f} sentences/s, {ours / theirs:.2f}x CTranslate2 ({setting})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", default="google-t5/t5-small")
    parser.add_argument("--corpus", help="an English-German prefix to fine-tune on")
    parser.add_argument("--text", type=Path, help="English sentences to translate")
    parser.add_argument("--updates", type=int, default=16, help="timed updates")
    parser.add_argument("--sentences", type=int, default=240, help="a twelfth of them go one at a time")
    args, task_prefix = parser.parse_args(), "translate English to German: "
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        timed("fairseq-amr", "import", args.name, "-s", "en", "-t", "de", "--output", Path(folder, "base"))
        for measure in [training] * bool(args.corpus) + [decoding] * bool(args.text):
            measure(args, Path(folder), task_prefix)


if __name__ == "__main__":
    main()
