"""A text file to a graph file, over days if need be."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from filelock import FileLock, Timeout

from fairseq_amr.data.staging import refuse_inputs, write_whole
from fairseq_amr.errors import UserError
from fairseq_amr.parallel import chunked
from fairseq_amr.parsers import Parser
from fairseq_amr.progress import counted
from fairseq_amr.text.lines import read_lines


@dataclass
class Tally:
    lines: int = 0
    failed: int = 0
    first_failures: list[str] = field(default_factory=list)

    def summary(self) -> str:
        return "\n".join([f"Parsed {self.lines:,} lines: {self.failed:,} failed", *self.first_failures])


@dataclass(frozen=True)
class Shard:
    """The `number`-th of `total` runs of consecutive lines, counted from 1."""

    number: int = 1
    total: int = 1

    def lines(self, count: int) -> range:
        return range(count * (self.number - 1) // self.total, count * self.number // self.total)


def parse_stream(parser: Parser, lines: Iterable[str], wanted: range | None, tally: Tally) -> Iterator[bytes]:
    """Records, a chunk at a time, carrying on from where `tally` stands."""
    first, stop = (0, None) if wanted is None else (wanted.start, wanted.stop)
    chunks = chunked(islice(lines, first + tally.lines, stop), parser.chunk_lines)
    for chunk in counted(chunks, "parsing", "lines", None if wanted is None else len(wanted) - tally.lines):
        number = first + tally.lines + 1
        records = parser.records(chunk, number)
        failures = [f"  line {line}: {cause}" for line, (_, cause) in enumerate(records, number) if cause]
        tally.lines += len(chunk)
        tally.failed += len(failures)
        tally.first_failures = (tally.first_failures + failures)[:10]
        yield "".join(record for record, _ in records).encode()


def survey(source: Path) -> tuple[int, str]:
    """The number of lines and their hash. Reading them first also finds a bad byte now, and not days in."""
    digest, count = hashlib.sha256(), 0
    for line in read_lines(source):
        digest.update(f"{line}\n".encode())
        count += 1
    return count, digest.hexdigest()


def parse_file(parser: Parser, parser_name: str, source: Path, output: Path, shard: Shard, restart: bool) -> Tally:
    """Records gather in OUTPUT.partial, which gets its name when the last one is in."""
    count, text_hash = survey(source)
    job = {"text": text_hash, "parser": parser_name, "shard": [shard.number, shard.total]}
    partial, progress, lock = (Path(f"{output}.{ending}") for ending in ("partial", "progress", "lock"))
    refuse_inputs([output, partial, progress, lock], [source])
    if partial.exists() and partial.stat().st_size and not progress.exists() and not restart:
        raise UserError(f"{partial} exists, and no parse is known to have begun it. Move it, or pass --overwrite.")
    output.parent.mkdir(parents=True, exist_ok=True)
    size, tally = 0, Tally()

    def save_progress() -> None:
        write_whole(progress, json.dumps({"job": job, "bytes": size, "tally": dataclasses.asdict(tally)}))

    try:
        with FileLock(lock, blocking=False), partial.open("ab") as file:
            if progress.exists():
                saved = json.loads(progress.read_text(encoding="utf-8"))
                if saved["job"] != job and not restart:
                    raise UserError(
                        f"{partial} was begun with another input, parser, beam, precision or shard. "
                        "Pass --overwrite to start again."
                    )
                if saved["job"] == job and saved["bytes"] <= file.tell():
                    size, tally = saved["bytes"], Tally(**saved["tally"])
            file.truncate(size)
            save_progress()
            for records in parse_stream(parser, read_lines(source), shard.lines(count), tally):
                file.write(records)
                file.flush()
                os.fsync(file.fileno())
                size += len(records)
                save_progress()
            partial.replace(output)
            progress.unlink(missing_ok=True)
    except Timeout:
        raise UserError(f"Another command is writing {output}.") from None
    lock.unlink(missing_ok=True)
    return tally
