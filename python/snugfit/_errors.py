"""The exceptions that the library's errors become."""


class Error(Exception):
    """Any failure that snugfit reports. `code` names its kind, such as "unsupported"."""

    code = "invalid_argument"


class OutOfMemoryError(Error, MemoryError):
    """A request did not fit. The message explains why; the figures are None if a driver failed."""

    code = "out_of_memory"
    cause: str | None = None
    requested_bytes: int | None = None
    live_bytes: int | None = None
    held_bytes: int | None = None
    limit_bytes: int | None = None
    imported_bytes: int | None = None


class BadValueError(Error, ValueError):
    """An argument or a file that cannot be used."""


_CLASSES: dict[str, type[Error]] = {
    "out_of_memory": OutOfMemoryError,
    "host_memory_exhausted": OutOfMemoryError,
    "invalid_argument": BadValueError,
    "size_overflow": BadValueError,
    "bad_alignment": BadValueError,
    "past_max_bytes": BadValueError,
    "malformed_input": BadValueError,
}


def make_error(code: str, message: str, figures: dict[str, object]) -> Error:
    """Called by the extension for each error of the library."""
    error = _CLASSES.get(code, Error)(message)
    vars(error).update(figures, code=code)
    return error
