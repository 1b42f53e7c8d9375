"""Parts that a flag chooses by name, and that an extension can add to."""

from collections.abc import Callable

from fairseq_amr.errors import UserError


class UnknownName(UserError):
    """An extension that is not loaded may define it."""


class Registry[Entry](dict[str, Entry]):
    def __init__(self, kind: str, entries: dict[str, Entry]) -> None:
        super().__init__(entries)
        self.kind = kind

    def register(self, name: str) -> Callable[[Entry], Entry]:
        def add(entry: Entry) -> Entry:
            if name in self:
                raise UserError(f"The {self.kind} '{name}' exists already. Choose another name.")
            self[name] = entry
            return entry

        return add

    def __missing__(self, name: str) -> Entry:
        raise UnknownName(
            f"There is no {self.kind} '{name}'. Choose from: {', '.join(self)}. "
            "If an extension defines it, name that folder with --user-dir."
        )
