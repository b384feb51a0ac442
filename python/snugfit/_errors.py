"""The exceptions that the library's errors become."""


class Error(Exception):
    """Any failure that snugfit reports.

    :ivar code: The kind of failure, such as "unsupported" or "corruption".
    """

    code = "invalid_argument"


class OutOfMemoryError(Error, MemoryError):
    """A request did not fit. The message explains why; the figures are None if a driver failed.

    :ivar code: It is "host_memory_exhausted" if the heap could not hold the pool's own records.
    :ivar cause: Why it did not fit, such as "too_much_live_data".
    :ivar requested_bytes: The size of the request.
    :ivar live_bytes: What was allocated and not yet freed, without sleeping groups.
    :ivar held_bytes: What the pool had taken from the device.
    :ivar limit_bytes: The most that the pool could hold.
    :ivar imported_bytes: Live bytes that were freed here, but that other processes had imported.
    """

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
