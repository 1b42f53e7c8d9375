"""Meteor 1.5 (Denkowski and Lavie 2014), from the user's own jar."""

import re
import shutil
import subprocess
import tempfile
from itertools import chain
from pathlib import Path

from fairseq_amr.errors import UserError
from fairseq_amr.scoring.metrics import MetricSettings, present

# The languages that Meteor 1.5 is tuned for, under its own codes.
_TUNED = {"en": "en", "de": "de", "es": "es", "fr": "fr", "cs": "cz", "ru": "ru"}


def meteor_flags(settings: MetricSettings) -> list[str]:
    """It can normalize text in its own languages alone. For others, we tokenize."""
    if settings.language not in _TUNED:
        return ["-l", "other", "-lower"]
    return ["-l", _TUNED[settings.language], "-lower" if settings.tokenizer == "none" else "-norm"]


def meteor_from_jar(jar: Path, outputs: list[str], references: list[list[str]], settings: MetricSettings) -> float:
    if not jar.is_file():
        raise UserError(f"{jar} does not exist.")
    if not shutil.which("java"):
        raise UserError("--meteor-jar needs `java` on the PATH.")
    flags = meteor_flags(settings)
    # Java also ends a line at a carriage return, so spaces are made plain in any case.
    split = str.split if "-norm" in flags else settings.words
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, "output"), Path(scratch, "references")]
        # It takes the best reference, so repeating one fills the place of a missing one.
        repeated = ((list(present(own)) * len(own))[: len(own)] for own in zip(*references, strict=True))
        for path, lines in zip(files, (outputs, chain.from_iterable(repeated)), strict=True):
            path.write_text("".join(" ".join(split(line)) + "\n" for line in lines), encoding="utf-8")
        command = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", str(jar.resolve()), *map(str, files), *flags]
        done = subprocess.run([*command, "-r", str(len(references))], capture_output=True, text=True, errors="replace")
    found = re.search(r"Final score:\s*([\d.E-]+)", done.stdout)
    if done.returncode or not found:
        cause = (done.stderr or done.stdout).strip().partition("\n\tat ")[0]
        raise UserError(f"{jar} gave no score: {cause[-300:]}")
    return 100 * float(found[1])
