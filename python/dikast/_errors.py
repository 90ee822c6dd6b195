"""Exceptions and warnings."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._jobs import Result


class DikastError(Exception):
    """The base of all of this package's exceptions."""


class UsageError(DikastError, ValueError):
    """The arguments cannot work. A message may spell a keyword as a flag: `--max-tokens` is `max_tokens`."""


class InputError(DikastError, ValueError):
    """A row or a file is wrong.

    `source` is the file, or the keyword of a table. `row` is an index into that table, from 0, and `line`
    is a line of that file, from 1.
    """

    def __init__(
        self, message: str, source: str = "", row: int | None = None, line: int | None = None
    ) -> None:
        super().__init__(message)
        self.source, self.row, self.line = source, row, line


class ModelError(DikastError):
    """A model is missing, damaged, too large or unfit for the task."""


class RunError(DikastError, RuntimeError):
    """Work that had started failed. If a job got as far as a report, `result` holds it."""

    result: Result | None = None


class DikastWarning(UserWarning):
    """Something weakens a result."""
