"""What a data folder records about itself."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq_amr.errors import UserError

FORMAT_VERSION = 3


@dataclass
class SubwordSettings:
    kind: str
    separator: str = "@@"


@dataclass
class TextSettings:
    """How raw text is tokenized. `prepare` never escapes; a model exported from other data may."""

    moses: bool
    escapes: bool = False
    target_tree: bool = False
    # Sources and graph labels are read in Unicode's composed form. Format 1 took them as they were.
    composes: bool = field(default=False, compare=False)


@dataclass
class SidecarRecord:
    """One split's graphs: how many, what they were built against, and how to build them again."""

    count: int
    failed: list[int]
    source: str
    source_dictionary: str
    graph_dictionary: str
    graphs: str
    command: str
    anchors: str | None = None  # formats 1 and 2 have none


@dataclass
class Manifest:
    graph_format: str = "none"
    splits_labels: bool = False
    subwords: SubwordSettings | None = None
    text: TextSettings | None = None
    sidecars: dict[str, SidecarRecord] = field(default_factory=dict)
    # Each split that `prepare` made: where it was read, and with which options.
    provenance: dict[str, Any] = field(default_factory=dict)
    # The fingerprints of the dictionaries that `prepare` wrote, by language. Formats 1 and 2 have none.
    dictionaries: dict[str, str] = field(default_factory=dict)
    # Where the model of `prepare --model` was.
    base_model: str | None = None
    # The parser of `prepare --parser`.
    parser: str | None = None
    # In a model folder: the pieces of a long training sentence, which one in a hundred exceeds.
    long_source: int | None = None

    @classmethod
    def read(cls, path: Path) -> Manifest:
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            check_version(stored["format_version"], path)
            return cls(
                stored["graph_format"],
                stored["splits_labels"],
                stored["subwords"] and SubwordSettings(**stored["subwords"]),
                stored["text"] and TextSettings(**stored["text"]),
                {split: SidecarRecord(**record) for split, record in stored["sidecars"].items()},
                stored["provenance"],
                stored.get("dictionaries", {}),
                *map(stored.get, ("base_model", "parser", "long_source")),
            )
        except ValueError, KeyError, TypeError, AttributeError:
            raise UserError(f"{path} is damaged. Restore it, or build the data again in a new folder.") from None

    def write(self, path: Path) -> None:
        stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        path.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")


def check_version(version: int, what: object) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{what} has format version {version}, and this fairseq-amr reads up to {FORMAT_VERSION}. "
            "Upgrade fairseq-amr."
        )
