"""The one error that users are meant to read."""

ERROR_PREFIX = "fairseq-amr: error: "


class UserError(Exception):
    """A fault in the user's files or flags. Commands print its message without a traceback."""
