"""One system with one seed: trained, averaged and decoded by the stock commands, in a folder of its own."""

import argparse
import ctypes
import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.staging import write_whole
from fairseq_amr.errors import ERROR_PREFIX, UserError
from fairseq_amr.experiment.systems import Recipe, System
from fairseq_amr.experiment.watching import Watcher

# fairseq would take every GPU that it sees, and so multiply the recipe's batch size and divide its updates.
_ONE_DEVICE = ["--distributed-world-size", "1"]
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Step:
    """Its output goes to NAME.log, and NAME.done marks it finished."""

    name: str
    command: list[str]


@dataclass(frozen=True)
class Job:
    """The folder's name holds a hash of the data, the settings and the code, so that nothing else can reuse it."""

    label: str
    seed: int
    data: DataFolder
    folder: Path
    training_flags: list[str]
    decoding_flags: list[str]
    recipe: Recipe
    system: System
    plugin: list[str]
    base_model: Path | None = None

    @property
    def checkpoint(self) -> Path:
        return self.folder / "averaged.pt"

    @property
    def is_finished(self) -> bool:
        return all((self.folder / f"{step.name}.done").exists() for step in self.steps())

    def log(self, step: str) -> Path:
        return self.folder / f"{step}.log"

    def steps(self) -> list[Step]:
        data, saved = str(self.data.root), self.folder / "checkpoints"
        languages = ["-s", self.data.source, "-t", self.data.target]
        train = ["fairseq-train", data, *languages, *self.plugin, *_ONE_DEVICE, *self.training_flags]
        if boards := self._flags.tensorboard_logdir:
            train += ["--tensorboard-logdir", str(boards / self.folder.name)]
        # A short run may save fewer checkpoints than the recipe averages.
        count = (
            min(self.recipe.averaged, len(list(saved.glob("checkpoint[0-9]*.pt"))) or 1)
            if saved.exists()
            else self.recipe.averaged
        )
        choice = [str(saved), "--best" if self.recipe.by_validation else "--last", str(count)]
        choice = choice if self.system.is_trained else [str(self.base_model)]
        average = ["fairseq-amr", "export", *choice, "--data", data, *languages, *self.plugin, "--overwrite"]
        generate = [
            "fairseq-generate",
            data,
            *languages,
            *self.plugin,
            "--path",
            str(self.checkpoint),
            *self.decoding_flags,
        ]
        training = Step("train", [*train, "--seed", str(self.seed), "--save-dir", str(saved), "--log-format", "json"])
        return [
            *[training] * self.system.is_trained,
            Step("average", [*average, "--output", str(self.checkpoint)]),
            *(Step(split, [*generate, "--gen-subset", split]) for split in ("valid", "test")),
            *(Step(f"test-{probe}", [*generate, "--graph-control", probe]) for probe in self.system.probes),
        ]

    def run(self, show: Callable[[str], None]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.folder / "lock", blocking=False):
                write_whole(self.folder / "settings.json", json.dumps([self.training_flags, self.decoding_flags]))
                for number in range(len(self.steps())):
                    self._run_step(self.steps()[number], show)
        except Timeout:
            show(f"# Another process is running {self.label}, seed {self.seed}.")

    @property
    def _flags(self) -> argparse.Namespace:
        """The few training flags that matter here."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--max-epoch", type=int, default=0)
        parser.add_argument("--max-update", type=int, default=0)
        parser.add_argument("--tensorboard-logdir", type=Path)
        return parser.parse_known_args(self.training_flags)[0]

    def _run_step(self, step: Step, show: Callable[[str], None]) -> None:
        done = self.folder / f"{step.name}.done"
        if done.exists():
            return
        show(f"{shlex.join(step.command)} > {shlex.quote(str(self.log(step.name)))}")
        programs = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        environment = {**os.environ, "PATH": programs, "PYTHONIOENCODING": "utf-8"}
        # Training resumes, so its log goes on. Other steps start again.
        mode, path = "ab" if step.name == "train" else "wb", self.log(step.name)
        limits = self._flags.max_epoch, self._flags.max_update
        watcher = Watcher(f"{self.label}, seed {self.seed}", path, limits, show) if step.name == "train" else None
        with path.open(mode) as log:
            options: Any = {"stdout": log, "stderr": subprocess.PIPE, "env": environment}
            with subprocess.Popen(step.command, **options, preexec_fn=_die_with_parent) as process:
                while process.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        complaints = process.communicate(timeout=1)[1]
                    if watcher:
                        watcher.look()
            log.write(complaints)
        if process.returncode:
            cause = complaints.decode(errors="replace").strip().rsplit("\n", 1)[-1]
            raise UserError(
                f"The step '{step.name}' failed for {self.label}; see {self.log(step.name)}. "
                + cause.removeprefix(ERROR_PREFIX)
            )
        done.touch()


def _die_with_parent() -> None:
    """A training run left behind by a kill would write to the folder that the next run resumes from."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
