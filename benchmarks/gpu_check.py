"""Trains and decodes in each precision against stock fairseq, and prints a Markdown table. It also runs on a CPU."""

import tempfile
from pathlib import Path

from harness import forked, hardware
from speed import ON_GPU, Benchmark, argument_parser, data_folder
from tabulate import tabulate

SYSTEMS = ("stock", "text", "anchored", "amr")
PRECISIONS = ("fp32", "fp16", "bf16") if ON_GPU else ("fp32",)


def measure(benchmark: Benchmark) -> list[list[str]]:
    for precision in PRECISIONS:
        for system in SYSTEMS:
            benchmark.train(system, precision)
    for batch in benchmark.args.batches:
        for precision in PRECISIONS:
            # Stock fairseq cannot decode in bf16, so its fp16 stands in.
            for system in SYSTEMS[precision == "bf16" :]:
                benchmark.decode(system, precision, batch)
    rates = {(each.job, each.precision, each.system): each.rate for each in benchmark.results}
    rows = []
    for job, precision in dict.fromkeys(key[:2] for key in rates):
        stock = rates.get((job, precision, "stock")) or rates[job, "fp16", "stock"]
        ratios = [f"{rates[job, precision, system] / stock:.2f}" for system in SYSTEMS[1:]]
        rows.append([f"{job}, {precision}", f"{stock:,.0f}" if stock > 100 else f"{stock:.1f}", *ratios])
    return rows


def main() -> None:
    args = argument_parser(__doc__, ["amr_transformer" if ON_GPU else "amr_transformer_tiny"]).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = data_folder(args, Path(folder))
        for preset in args.presets:
            rows = measure(Benchmark(args, data, preset, Path(folder) / preset, forked))
            headings = ["job", "stock, a second", *(f"`{system}`" for system in SYSTEMS[1:])]
            print(f"\n`{preset}` on {hardware()}\n\n{tabulate(rows, headings, 'github', disable_numparse=True)}")


if __name__ == "__main__":
    main()
