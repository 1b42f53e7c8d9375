"""Runs the real commands in child processes, forked from one that has imported fairseq already."""

import importlib
import json
import multiprocessing
import os
import re
import resource
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ENTRY_POINTS = {
    "fairseq-amr": "fairseq_amr.cli.main:main",
    **{
        f"fairseq-{name}": f"fairseq_cli.{name}:cli_main"
        for name in ("preprocess", "train", "generate", "validate", "interactive")
    },
}
BIN = Path(sys.executable).parent
ROOT = Path(__file__).parent.parent

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["fairseq", "torch._dynamo", "sacremoses", "commands"])


@dataclass
class Result:
    code: int
    out: str
    err: str

    def lines(self, kind):
        """fairseq's `kind` lines (H, D, P...) by sentence id, each split at its tabs."""
        found = {}
        for number, rest in re.findall(rf"^{kind}-(\d+)\t(.*)$", self.out, re.MULTILINE):
            found.setdefault(int(number), []).append(rest.split("\t"))
        return dict(sorted(found.items()))

    @property
    def translations(self):
        return [hypotheses[0][1] for hypotheses in self.lines("D").values()]


def _child(words, cwd, streams, setup):
    if setup:
        setup()
    os.chdir(cwd)
    for descriptor, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR), descriptor)
    sys.stdin = os.fdopen(0, encoding="utf-8", closefd=False)
    sys.argv = words
    module, function = ENTRY_POINTS[words[0]].split(":")
    try:
        code = getattr(importlib.import_module(module), function)()
    except Exception:
        sys.excepthook(*sys.exc_info())
        code = 1
    sys.exit(code)


@contextmanager
def started(command, cwd, stdin="", setup=None):
    """The running process, and the files of its three streams. `setup` is called in it first."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        for path, text in zip(streams, (stdin, "", ""), strict=True):
            path.write_bytes(text.encode())
        child = _FORKS.Process(target=_child, args=(shlex.split(command), cwd, streams, setup))
        child.start()
        try:
            yield child, streams
        finally:
            child.kill()
            child.join()


def attempt(command, cwd, stdin="", setup=None):
    with started(command, cwd, stdin, setup) as (child, streams):
        child.join()
        return Result(child.exitcode, *(path.read_bytes().decode() for path in streams[1:]))


def run(command, cwd, stdin=""):
    result = attempt(command, cwd, stdin)
    assert result.code == 0, result.err[-3000:]
    return result


def refused(command, cwd, stdin="", setup=None):
    """The message of a command that must fail cleanly."""
    result = attempt(command, cwd, stdin, setup)
    assert result.code != 0
    assert "Traceback" not in result.err, result.err[-3000:]
    return result.err


def logged(result, key):
    return [json.loads(record)[key] for record in re.findall(rf'\{{"epoch".*"{key}".*\}}', result.out + result.err)]


def full_at(size):
    """A `setup` in which a limit on the size of a file stands in for a full disk."""
    return partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))


def installed(command, cwd, **options):
    """Starts a console script as a shell would."""
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen(shlex.split(command), cwd=cwd, env=environment, **{**pipes, **options})


def run_installed(command, cwd, **options):
    process = installed(command, cwd, **options)
    out, err = process.communicate()
    assert process.returncode == 0, err[-3000:]
    return Result(0, out, err)


def train_under_hydra(config, folder):
    """Two updates of the task, model and criterion in `config`, saved in `folder`."""
    training = {
        "optimizer": {"_name": "adam"},
        "lr_scheduler": {"_name": "fixed"},
        "optimization": {"max_update": 2, "lr": [0.001]},
        "dataset": {"max_tokens": 400},
        "checkpoint": {"save_dir": str(folder)},
    }
    (folder / "training.yaml").write_text(json.dumps(config | training))
    run_installed(f"fairseq-hydra-train --config-dir {folder} --config-name training", folder)
