"""CTranslate2 at its best settings. It runs as a process of its own, since torch's threads would slow it.

Reads the job as JSON from a file, and prints sentences a second and the winning setting.
"""

import json
import sys
import time
from itertools import product
from pathlib import Path

import ctranslate2


def main(folder: str, sentences: list[list[str]], one_by_one: bool, cores: int, device: str, options: dict) -> None:
    def rate(setting: tuple[str, int, int, int], sample: list[list[str]]) -> float:
        kind, searches, threads, batch = setting
        translator = ctranslate2.Translator(
            folder, device, compute_type=kind, inter_threads=searches, intra_threads=threads
        )
        translator.translate_batch(sample[:1], **options)
        start = time.perf_counter()
        for part in ([sentence] for sentence in sample) if one_by_one else [sample]:
            translator.translate_batch(part, max_batch_size=batch, **options)
        return len(sample) / (time.perf_counter() - start)

    trial = sentences[:: max(1, len(sentences) // (3 if one_by_one else 64))]
    kinds = sorted(ctranslate2.get_supported_compute_types(device) - {"int8"})  # an alias of int8_float32
    kind = max(kinds, key=lambda kind: rate((kind, 1, 1, 16), trial[:16]))
    # One search on all threads is often its worst setting.
    threads = {(1, 1), (1, cores)} if one_by_one else {(cores, 1), (1, cores)}
    batches = [1] if one_by_one else [8, 16, 32] if device == "cpu" else [64, 256]
    best = max(((kind, *pair, batch) for pair, batch in product(threads, batches)), key=lambda each: rate(each, trial))
    print(json.dumps([rate(best, sentences), "{}, {} search(es) on {} thread(s), batch {}".format(*best)]))


if __name__ == "__main__":
    main(**json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
