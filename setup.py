"""Puts the import hook's .pth file in site-packages, which pyproject.toml cannot express."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK = Path("fairseq_amr/compat/fairseq_amr.pth")


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        root = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.copy_file(str(HOOK), str(Path(root) / HOOK.name))


setup(cmdclass={"build_py": BuildWithHook})
