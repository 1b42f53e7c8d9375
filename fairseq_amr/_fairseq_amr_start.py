"""Runs whenever Python starts. It is installed beside the package, so that other programs load none of it."""

import sys


class _Finder:
    def find_spec(self, name: str, path: list[str] | None = None, target: object = None) -> object:
        if not name.startswith("fairseq."):
            return None
        from fairseq_amr import plugin

        return plugin.find_spec(name, path)


def install() -> None:
    sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
