"""Meteor 1.5 (Denkowski and Lavie 2014), from the user's own jar."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from fairseq_amr.errors import UserError


def meteor_from_jar(jar: Path, outputs: list[str], references: list[list[str]], flags: list[str]) -> float:
    if not jar.is_file():
        raise UserError(f"{jar} does not exist.")
    if not shutil.which("java"):
        raise UserError("--meteor-jar needs `java` on the PATH.")
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, "output"), Path(scratch, "references")]
        interleaved = [line for lines in zip(*references, strict=True) for line in lines]
        for path, lines in zip(files, (outputs, interleaved), strict=True):
            # Java also ends a line at a carriage return.
            path.write_text("".join(" ".join(line.split()) + "\n" for line in lines), encoding="utf-8")
        command = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", str(jar.resolve()), *map(str, files), *flags]
        done = subprocess.run([*command, "-r", str(len(references))], capture_output=True, text=True, errors="replace")
    found = re.search(r"Final score:\s*([\d.E-]+)", done.stdout)
    if done.returncode or not found:
        raise UserError(f"{jar} gave no score: {(done.stderr or done.stdout).strip()[-300:]}")
    return 100 * float(found[1])
