"""The results and the model in an experiment's folder. It replaces only those that it wrote itself."""

import hashlib
import json
from pathlib import Path

from fairseq_amr.data.staging import write_whole
from fairseq_amr.errors import UserError
from fairseq_amr.experiment.job import Job
from fairseq_amr.experiment.results import Results
from fairseq_amr.models.checkpoint import Checkpoint
from fairseq_amr.models.model_folder import description_of
from fairseq_amr.serving.export import export_model

_PAGES = ("results.md", "results.json", "report.html")
# The hash of every page that was ever written here.
_WRITTEN = ".written.json"


def check_outputs(folder: Path) -> None:
    strangers = [
        path for name in _PAGES if (path := folder / name).exists() and _hash(path.read_bytes()) not in _written(folder)
    ]
    if any((folder / "model").glob("[!.]*")):
        job = (description_of(folder / "model") or {}).get("origin", {}).get("job")
        strangers += [folder / "model"] * (not job or not (folder / job).is_dir())
    if strangers:
        raise UserError(
            f"{strangers[0]} would be replaced, and is not as `experiment` wrote it. Move it, or change --output."
        )


def write_outputs(folder: Path, results: Results, best: Job | None) -> str:
    """Gives the tables and the verdict as text."""
    check_outputs(folder)
    tables, verdict = results.tables(), str(results.verdict())
    text, markdown = (
        "\n\n".join([*(table.render(style) for table in tables), verdict]) for style in ("text", "markdown")
    )
    summary: dict[str, object] = {
        "systems": results.records(),
        "verdict": verdict,
        "exported": best and best.folder.name,
    }
    summary["by_graph"] = results.breakdown and results.breakdown.groups
    pages = [page.encode() for page in (f"{markdown}\n", json.dumps(summary, indent=1) + "\n", results.report())]
    write_whole(folder / _WRITTEN, json.dumps(sorted({*_written(folder), *map(_hash, pages)})))
    for name, page in zip(_PAGES, pages, strict=True):
        write_whole(folder / name, page)
    if best:
        data, checkpoints = best.data, [Checkpoint.read(best.checkpoint)]
        export_model(checkpoints, data, folder / "model", True, data.subwords, data.manifest.text, best.folder.name)
    return text


def _written(folder: Path) -> list[str]:
    return json.loads((folder / _WRITTEN).read_bytes()) if (folder / _WRITTEN).exists() else []


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
