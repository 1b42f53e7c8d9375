"""Changes to a folder that appear whole or not at all."""

import json
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from fairseq_amr.errors import UserError

_STAGING = ".staging"
_COMMITTED = ".committed"
_OBSOLETE = ".obsolete"


@dataclass
class Stage:
    """Files put in `files` join the folder, and the names in `obsolete` leave it, in one step."""

    files: Path
    scratch: Path
    obsolete: list[str] = field(default_factory=list)


@contextmanager
def staged(folder: Path, ours: Collection[str], inputs: Iterable[Path] = ()) -> Iterator[Stage]:
    """Of the files in the folder, only those named in `ours` may be replaced or removed, and no input may."""
    created = not folder.exists()
    area = folder / _STAGING
    for reserved in (area, folder / _COMMITTED):
        if reserved.is_symlink():
            raise UserError(f"{reserved} is a link, and this command needs that name. Move it.")
    area.mkdir(parents=True, exist_ok=True)
    lock = FileLock(area / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another command is writing to {folder}. Wait for it to end.") from None
    try:
        finish_commit(folder)
        stage = Stage(area / "files", area / "scratch")
        for part in (stage.files, stage.scratch):
            shutil.rmtree(part, ignore_errors=True)
            part.mkdir()
        yield stage
        touched = [folder / name for name in (*(path.name for path in stage.files.iterdir()), *stage.obsolete)]
        refuse_inputs(touched, inputs)
        for path in touched:
            if path.exists() and path.name not in ours:
                raise UserError(f"{path} would be replaced, and this command did not write it. Use another folder.")
        (stage.files / _OBSOLETE).write_text(json.dumps(stage.obsolete), encoding="utf-8")
        for path in stage.files.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        # The commit. Whoever opens the folder after a kill finishes the rest.
        stage.files.rename(folder / _COMMITTED)
        finish_commit(folder)
    finally:
        shutil.rmtree(area, ignore_errors=True)
        lock.release()
        if created:
            with suppress(OSError):
                folder.rmdir()


def finish_commit(folder: Path) -> None:
    committed = folder / _COMMITTED
    if committed.is_symlink() or not committed.is_dir():
        return
    # Several training processes may do this at once, so a file may have gone already.
    with suppress(FileNotFoundError):
        new = {path.name for path in committed.iterdir()}
        for name in set(json.loads((committed / _OBSOLETE).read_text(encoding="utf-8"))) - new:
            (folder / Path(name).name).unlink(missing_ok=True)
        (committed / _OBSOLETE).unlink()
    for path in committed.glob("*"):
        with suppress(FileNotFoundError):
            path.replace(folder / path.name)
    with suppress(OSError):
        committed.rmdir()


def latest(folder: Path, name: str) -> Path:
    """Where a file is now, for a reader that must not finish a commit."""
    waiting = folder / _COMMITTED / name
    return waiting if not waiting.parent.is_symlink() and waiting.exists() else folder / name


def refuse_inputs(outputs: Iterable[Path | int], inputs: Iterable[Path | int | None]) -> None:
    """Under any name or link. A number is an open descriptor, such as 0 for standard input."""
    read = {_identity(each) for each in inputs if each is not None} - {None}
    for output in outputs:
        if _identity(output) in read:
            name = "Standard output" if isinstance(output, int) else output
            raise UserError(f"{name} is also an input of this command. Write to another file.")


def _identity(file: Path | int) -> tuple[int, int] | None:
    try:
        found = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None


def write_whole(path: Path, content: str | bytes) -> None:
    """One file, replaced in one step."""
    if not path.parent.is_dir():
        raise UserError(f"The folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not an ordinary file.")
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
