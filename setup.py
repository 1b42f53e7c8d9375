"""Puts the import hook's start-up files in site-packages, which pyproject.toml cannot express."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK = [Path("fairseq_amr", name) for name in ("fairseq_amr.start", "_fairseq_amr_start.py")]


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        root = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        for file in HOOK:
            self.copy_file(str(file), str(Path(root) / file.name))


setup(cmdclass={"build_py": BuildWithHook})
