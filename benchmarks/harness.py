"""Starts commands and times them."""

import importlib
import multiprocessing
import os
import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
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


def forked(*words: object) -> Timed:
    """One of fairseq's commands, in a process that has its imports behind it. Its memory is not measured."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # asking the driver would spoil CUDA for the forks
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["fairseq", "torch._dynamo", "harness"])
    reader, writer = forks.Pipe(duplex=False)
    start = time.perf_counter()
    process = forks.Process(target=_run_fairseq, args=([str(word) for word in words], writer))
    process.start()
    writer.close()
    with open(reader.fileno(), encoding="utf-8", closefd=False) as output:
        lines = [(time.perf_counter() - start, line) for line in output]
    process.join()
    if process.exitcode:
        sys.exit(f"{words} failed:\n" + "".join(line for _, line in lines[-20:]))
    return Timed(lines, lines[-1][0], 0)


def _run_fairseq(words: list[str], output: Connection) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output.fileno(), stream.fileno())
        stream.reconfigure(line_buffering=True)
    multiprocessing.set_start_method("fork", force=True)
    # cuDNN's attention compiles for each new shape, which would slow stock fairseq in half precision.
    torch.backends.cuda.enable_cudnn_sdp(False)
    sys.argv = words
    importlib.import_module(words[0].replace("fairseq-", "fairseq_cli.")).cli_main()


def hardware() -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = next((line.split(":")[1].strip() for line in info.splitlines() if "model name" in line), platform.machine())
    features = [flag for flag in ("avx512_bf16", "avx512_vnni", "amx_bf16") if flag in info]
    name += f" ({', '.join(features) or 'no bf16 or int8'})"
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"
