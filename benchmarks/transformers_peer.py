"""Fine-tunes with `transformers` on given batches, in a process of its own, and prints target tokens a second."""

import json
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer


def main(name: str, batches: list[list[list[str]]], precision: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForSeq2SeqLM.from_pretrained(name).to(device).train(),
    )
    optimizer, tokens, start = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True), 0, 0.0
    for number, (sources, targets) in enumerate(batches):
        if number == 2:
            tokens, start = 0, time.perf_counter()
        inputs = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt").to(device)
        inputs["labels"] = inputs.labels.masked_fill(inputs.labels == tokenizer.pad_token_id, -100)
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            loss = model(**inputs, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        tokens += int((inputs.labels >= 0).sum())
    print(tokens / (time.perf_counter() - start))


if __name__ == "__main__":
    main(**json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
