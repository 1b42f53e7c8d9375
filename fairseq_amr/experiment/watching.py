"""Says how far a training is, from the log that it writes."""

import json
import math
import re
import time
from collections.abc import Callable
from pathlib import Path

_RECORD = re.compile(r'\{"epoch[^{}\n]*"(?:train|valid)_loss"[^{}\n]*\}')


class Watcher:
    """`limits` are the flags' --max-epoch and --max-update, where 0 is none."""

    def __init__(self, label: str, log: Path, limits: tuple[int, int], show: Callable[[str], None]) -> None:
        self._label, self._log, self._limits, self._show = label, log, limits, show
        self._read = log.stat().st_size if log.exists() else 0
        self._validation = ""
        self._start = time.monotonic()
        self._first: tuple[float, float] | None = None

    def look(self) -> None:
        with self._log.open("rb") as log:
            log.seek(self._read)
            whole_lines = b"".join(log.read().rpartition(b"\n")[:2])
        self._read += len(whole_lines)
        for record in map(json.loads, _RECORD.findall(whole_lines.decode(errors="replace"))):
            if "valid_loss" in record:
                name = next(name for name in ("bleu", "accuracy", "loss") if f"valid_{name}" in record)
                self._validation = f", validation {name} {float(record[f'valid_{name}']):.1f}"
            else:
                self._epoch_ended(record["epoch"], int(record["train_num_updates"]))

    def _epoch_ended(self, epoch: int, updates: int) -> None:
        done = max(
            (count / limit for count, limit in zip((epoch, updates), self._limits, strict=True) if limit), default=0
        )
        now, left = time.monotonic(), ""
        # A resumed training starts partway, so its pace counts from its first epoch here.
        self._first = self._first or ((0, self._start) if epoch == 1 else (done, now))
        if self._first[0] < done < 1:
            left = f", about {(now - self._first[1]) / (done - self._first[0]) * (1 - done) / 60:.0f} min left"
        # Rounded first, so that an error in the last digit adds no epoch.
        of = f" of {math.ceil(round(epoch / done, 6))}" if done else ""
        self._show(f"#   {self._label}: epoch {epoch}{of}{self._validation}{left}")
