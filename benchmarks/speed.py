"""Training and decoding speed against stock fairseq and CTranslate2, through fairseq's own commands."""

import argparse
import importlib.util
import json
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

import corpus
import numpy as np
import torch
from arithmetic import Work, peak_multiply_adds
from harness import Timed, forked, hardware, timed
from tabulate import tabulate

import fairseq_amr.register  # noqa: F401
from fairseq_amr.corpus.statistics import inspect_folder
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import RowReader
from fairseq_amr.experiment.systems import SYSTEMS
from fairseq_amr.models.config import PRESETS

BEAM = 5
ON_GPU = torch.cuda.is_available()
STOCK_PRECISION = "fp16" if ON_GPU else "fp32"
PLUGIN = ["--user-dir", "fairseq_amr"]
peak = cache(peak_multiply_adds)


@dataclass(frozen=True)
class Result:
    """`rate` is target tokens a second in training, and sentences a second in decoding."""

    preset: str
    job: str
    system: str
    precision: str
    rate: float
    share_of_peak: float | None = None
    start_up_seconds: float | None = None
    peak_megabytes: float | None = None


@dataclass
class Benchmark:
    args: argparse.Namespace
    data: DataFolder
    preset: str
    scratch: Path
    launch: Callable[..., Timed] = forked if ON_GPU else timed
    results: list[Result] = field(default_factory=list)

    def record(self, *values: object) -> None:
        self.results.append(Result(self.preset, *values))
        print(self.results[-1], file=sys.stderr, flush=True)

    def work(self, system: str, split: str) -> tuple[Work, float]:
        """The work for a mean sentence of the split, and its target's length."""
        facts = inspect_folder(self.data)["splits"][split]
        source, target = (side["sizes"]["mean"] for side in facts["text"].values())
        nodes = facts["sizes"]["mean"] if system == "amr" else 0
        return Work(PRESETS[self.preset](), len(self.data.source_symbols), source, nodes), target

    def model_flags(self, system: str) -> list[object]:
        if system != "stock":
            own = SYSTEMS[system].flags.split()
            return ["--arch", self.preset, *own, "--criterion", "amr_label_smoothed_cross_entropy"]
        config = PRESETS[self.preset]()
        flags: list[object] = ["--task", "translation", "--arch", "transformer", "--share-all-embeddings"]
        for side in ("encoder", "decoder"):
            flags += [f"--{side}-normalize-before", f"--{side}-embed-dim", config.encoder_embed_dim]
            flags += [f"--{side}-attention-heads", config.encoder_attention_heads]
            flags += [f"--{side}-layers", getattr(config, f"{side}_layers")]
            flags += [f"--{side}-ffn-embed-dim", getattr(config, f"{side}_ffn_embed_dim")]
        return [*flags, "--dropout", config.dropout, "--criterion", "label_smoothed_cross_entropy"]

    def train(self, system: str, precision: str) -> None:
        """The first two updates count as start-up. A system's first run leaves the checkpoint to decode."""
        saves = not (self.scratch / f"{system}-True").exists()
        run = self.launch(
            *["fairseq-train", self.data.root, *PLUGIN, *self.model_flags(system), "--label-smoothing", 0.1],
            *["--optimizer", "adam", "--lr", 1e-6, "--max-tokens", 4096, "--max-update", self.args.updates + 2],
            *["--log-format", "simple", "--log-interval", 1, "--disable-validation", "--distributed-world-size", 1],
            *["--save-dir", self.scratch / f"{system}-{saves}", "--no-epoch-checkpoints", "--no-save-optimizer-state"],
            *[f"--{precision}"] * (precision != "fp32") + ["--no-save"] * (not saves),
        )
        updates = [(at, float(re.findall(r"wpb=([\d.]+)", line)[0])) for at, line in run.lines if "train_inner" in line]
        rate = sum(tokens for _, tokens in updates[2:]) / (updates[-1][0] - updates[1][0])
        work, target = self.work(system, "train")
        share = 3 * work.sentence(target) / target * rate / peak(precision)
        start_up = updates[1][0] - (updates[0][1] + updates[1][1]) / rate
        self.record("training", system, precision, rate, share, start_up, run.peak_megabytes)

    def decode(self, system: str, precision: str, batch: int) -> list[list[str]]:
        """Every output has the same length. Batches are spread over the lengths, and the first is start-up."""
        sentences = inspect_folder(self.data)["splits"]["test"]["sentences"]
        stride = max(1, int(sentences / (self.args.sentences if batch > 1 else self.args.sentences / 24)))
        stock = ["--task", "translation", *["--fp16"] * (precision == "fp16")]
        flags = stock if system == "stock" else ["--precision", precision]
        run = self.launch(
            *["fairseq-generate", self.data.root, *PLUGIN, *flags, "--beam", BEAM, "--batch-size", batch],
            *["--path", self.scratch / f"{system}-True/checkpoint_last.pt", "--scoring", "bleu"],
            *["--min-len", self.args.length - 1, "--max-len-a", 0, "--max-len-b", self.args.length - 1],
            *["--distributed-world-size", stride, "--distributed-rank", stride // 2],
        )
        # A batch is printed when it is done, so the pause before its first line is the time it took.
        printed = [index for index, (_, line) in enumerate(run.lines) if line.startswith("S-")][batch:]
        ends = {index: max(at for at, line in run.lines[:index] if line.startswith("P-")) for index in printed[::batch]}
        rate = len(printed) / sum(run.lines[index][0] - previous for index, previous in ends.items())
        share = self.work(system, "test")[0].sentence(BEAM * self.args.length) * rate / peak(precision)
        start_up = 2 * ends[printed[0]] - run.lines[printed[0]][0]  # the first batch's end, less the second's time
        self.record(f"batch {batch}", system, precision, rate, share, start_up, run.peak_megabytes)
        return self.sources([int(run.lines[index][1][2:].split()[0]) for index in printed])

    def sources(self, ids: list[int]) -> list[list[str]]:
        rows = RowReader(self.data.text("test", self.data.source)).take(np.array(ids)).split()
        return [[self.data.source_symbols[token] for token in row] for row in rows]

    def run(self) -> list[Result]:
        self.train("stock", STOCK_PRECISION)
        for system in ("text", "anchored", "amr"):
            for precision in ("fp32", "bf16"):
                self.train(system, precision)
        peer = importlib.import_module("ctranslate2_peer") if importlib.util.find_spec("ctranslate2") else None
        if peer and self.args.batches:
            peer.build_model(self.work("amr", "test")[0], self.data.source_symbols, self.scratch / "peer")
        for batch in self.args.batches:
            sentences = self.decode("stock", STOCK_PRECISION, batch)
            for precision in ("fp32", "bf16", "fp16" if ON_GPU else "int8"):
                self.decode("amr", precision, batch)
            for precision in {"fp32", best(self.results, f"batch {batch}").precision}:
                self.decode("text", precision, batch)
                self.decode("anchored", precision, batch)
            if peer:
                steps = dict.fromkeys(["min_decoding_length", "max_decoding_length"], self.args.length)
                rate, setting = peer.fastest(self.scratch / "peer", sentences, batch == 1, **steps)
                self.record(f"batch {batch}", "ctranslate2", setting, rate)
        return self.results


def best(results: list[Result], job: str) -> Result:
    return max((each for each in results if (each.job, each.system) == (job, "amr")), key=lambda each: each.rate)


def ratios(results: list[Result]) -> list[dict[str, object]]:
    rows = []

    def add(job: str, ours: Result, theirs: Result, value: float) -> None:
        measure = f"{job}: {ours.system} {ours.precision} / {theirs.system} {theirs.precision}"
        rows.append({"preset": ours.preset, "measure": measure, "ratio": round(value, 2)})

    for job in dict.fromkeys(each.job for each in results):
        own = {(each.system, each.precision): each for each in results if each.job == job}
        fastest, stock = best(results, job), own["stock", STOCK_PRECISION]
        pairs = [(ours, stock) for ours in (fastest, own["amr", "fp32"], own["text", "fp32"])]
        pairs += [(ours, own["text", ours.precision]) for ours in (fastest, own["amr", "fp32"])]
        pairs += [(ours, own["text", ours.precision]) for ours in own.values() if ours.system == "anchored"]
        pairs += [(fastest, peer) for peer in own.values() if peer.system == "ctranslate2"]
        for ours, theirs in dict.fromkeys(pairs):
            add(job, ours, theirs, ours.rate / theirs.rate)
        for ours in dict.fromkeys([fastest, own["amr", "fp32"]]) if job == "training" and not ON_GPU else ():
            add("training memory", ours, stock, ours.peak_megabytes / stock.peak_megabytes)
    return rows


def argument_parser(description: str | None, presets: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, nargs="?", help="a prepared folder with graphs (default: a generated one)")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=presets)
    parser.add_argument("--updates", type=int, default=40 if ON_GPU else 4, help="timed updates")
    parser.add_argument("--batches", type=int, nargs="*", default=[64, 1], help="decoding batch sizes")
    parser.add_argument("--sentences", type=int, default=256, help="a 24th of it at batch 1")
    parser.add_argument("--length", type=int, default=30, help="tokens in every output")
    parser.add_argument("--words", type=int, default=24, help="mean sentence length of the generated corpus")
    parser.add_argument("--nodes", type=int, default=24, help="mean graph size of the generated corpus")
    return parser


def data_folder(args: argparse.Namespace, scratch: Path) -> DataFolder:
    if args.data is None:
        corpus.generate(scratch, 72_000 // args.words, args.words, args.nodes)
        timed(
            *["fairseq-amr", "prepare", "-s", "en", "-t", "de", "--max-length", 1000, "--allow-shifts"],
            *["--trainpref", scratch / "train", "--validpref", scratch / "dev", "--testpref", scratch / "test"],
            *["--destdir", scratch / "bin"],
        )
    return DataFolder.open(args.data or scratch / "bin")


def main() -> None:
    parser = argument_parser(__doc__, ["amr_transformer_iwslt", "amr_transformer"])
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    results, compared = [], []
    with tempfile.TemporaryDirectory() as folder:
        data = data_folder(args, Path(folder))
        for preset in args.presets:
            found = Benchmark(args, data, preset, Path(folder) / preset).run()
            results += map(asdict, found)
            compared += ratios(found)
    if args.json:
        print(json.dumps({"hardware": hardware(), "results": results, "ratios": compared}, indent=1))
    else:
        print(hardware(), tabulate(results, "keys", floatfmt=".2f"), tabulate(compared, "keys"), sep="\n\n")


if __name__ == "__main__":
    main()
