"""Starts commands and times them."""

import os
import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Timed:
    """`lines` are standard output and error, each with the seconds from the start at which it came."""

    lines: list[tuple[float, str]]
    seconds: float
    peak_megabytes: float

    @property
    def text(self) -> str:
        return "".join(line for _, line in self.lines)


def timed(*words: object) -> Timed:
    command = [str(word) for word in words]
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
    # Through a small process, since a child's peak memory starts from its parent's.
    launcher = "import os, resource, sys; code = os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:]); "
    launcher += "print('\\n', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-S", "-c", launcher, *command],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    ) as process:
        assert process.stdout
        lines = [(time.perf_counter() - start, line) for line in process.stdout]
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n" + "".join(line for _, line in lines[-20:]))
    return Timed(lines[:-1], lines[-1][0], int(lines[-1][1]) / (2**20 if sys.platform == "darwin" else 1024))


def hardware() -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = next((line.split(":")[1].strip() for line in info.splitlines() if "model name" in line), platform.machine())
    features = [flag for flag in ("avx512_bf16", "avx512_vnni", "amx_bf16") if flag in info]
    name += f" ({', '.join(features) or 'no bf16 or int8'})"
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"
