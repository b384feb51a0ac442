"""How a step hands figures to the runner: as lines of JSON on its standard output."""

import json

Value = str | int | float | bool | None
Row = dict[str, Value]


def print_row(table: str, row: Row) -> None:
    print(json.dumps({"table": table, **row}), flush=True)


def print_note(note: str) -> None:
    """The step's line in the closing table."""
    print(json.dumps({"note": note}), flush=True)
