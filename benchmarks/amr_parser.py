"""`fairseq-amr parse` against amrlib, on a BART or T5 model put into amrlib's folder format.

A model that was never taught AMR stands in for a parser of its size: every output is held to `--length` tokens.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from harness import hardware, timed

# Each side reports its rate after loading and one sentence.
_CLOCK = """
import sys, time
folder, text, setting = sys.argv[1:]
lines = open(text, encoding="utf-8").read().splitlines()
{load}
parse(lines[:1])
start = time.perf_counter()
parse(lines)
print(len(lines) / (time.perf_counter() - start))
"""
_PEER = "import amrlib; parse = amrlib.load_stog_model(folder, batch_size=int(setting)).parse_sents"
_OURS = """from fairseq_amr.parsers import ParserOptions, load_parser
parse = load_parser(folder, ParserOptions(precision=setting)).parse_batch"""


def write_folder(name: str, length: int, folder: Path) -> None:
    from transformers import AutoModelForSeq2SeqLM

    model = AutoModelForSeq2SeqLM.from_pretrained(name)
    settings = {"model_name_or_path": name, "max_in_len": 1024, "max_out_len": length}
    model.config.task_specific_params = {"parse_amr": settings}
    model.generation_config.update(min_length=length - 1, no_repeat_ngram_size=0)
    model.save_pretrained(folder)
    meta = {"inference_module": ".parse_xfm.inference", "inference_class": "Inference", "model_fn": ""}
    (folder / "amrlib_meta.json").write_text(json.dumps(meta))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="English sentences")
    parser.add_argument("--name", default="facebook/bart-base")
    parser.add_argument("--length", type=int, default=120, help="tokens in a graph; 120 suits a news sentence")
    parser.add_argument("--sentences", type=int, default=32)
    args = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        folder, text = Path(scratch, "parser"), Path(scratch, "text")
        write_folder(args.name, args.length, folder)
        text.write_text("\n".join(args.text.read_text("utf-8").splitlines()[: args.sentences]), "utf-8")

        def rate(load: str, setting: object) -> float:
            return float(timed(sys.executable, "-c", _CLOCK.format(load=load), folder, text, setting).text.split()[-1])

        theirs, batch = max((rate(_PEER, batch), batch) for batch in (8, 16, 32))
        print(f"amrlib, batch {batch}: {theirs:.2f} sentences/s", flush=True)
        for precision in ("fp32", "int8"):
            ours = rate(_OURS, precision)
            print(f"{precision}: {ours:.2f} sentences/s, {ours / theirs:.1f}x amrlib", flush=True)


if __name__ == "__main__":
    main()
