import re

from commands import ROOT, run_installed


def test_the_tutorial_runs_as_written(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    commands = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "tutorial.sh").write_text("".join(commands))
    printed = run_installed("bash -e tutorial.sh", tmp_path).out
    assert float(re.search(r"^with-graphs.de +([\d.]+)", printed, re.MULTILINE)[1]) > 50
    assert printed.partition("with-graphs.de")[0].count(" .") >= 8, "the paragraph keeps its sentences"
    assert "<svg" in (tmp_path / "tutorial/report.html").read_text(encoding="utf-8")
