"""Result files: JSON Lines, with one row per finished run."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]


class RunKey(NamedTuple):
    """The fields of a row that identify its run."""

    task: str
    label: str
    seed: int
    budget: int


def load_rows(paths: Iterable[Path]) -> dict[RunKey, Row]:
    """Return the last row of each run in `paths`. Invalid lines are reported and skipped."""
    rows = {}
    for path in paths:
        for line_number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
            try:
                row = json.loads(line)
                rows[RunKey(*(row[name] for name in RunKey._fields))] = row
            except ValueError, KeyError, TypeError:
                print(f"Skipping {path}:{line_number}: not a result row.", file=sys.stderr)
    return rows


def append_row(path: Path, row: Row) -> None:
    """Append `row` with a single write, on a new line even after an interrupted write."""
    with path.open("a+b", buffering=0) as file:
        file.seek(max(file.tell() - 1, 0))
        separator = "" if file.read(1) in (b"", b"\n") else "\n"
        file.write(f"{separator}{json.dumps(row)}\n".encode())
