"""The jobs of the command line."""

from __future__ import annotations

import html
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from ._calls import call, check_device
from ._errors import UsageError
from ._extension import native
from ._values import as_table, keywords

if TYPE_CHECKING:
    import pandas

    from ._native import Task

Path: TypeAlias = str | os.PathLike[str]
# A path, a list of dicts, a dict of columns, a table of pandas, Polars, Arrow or Hugging Face, or a list of
# paths and tables.
Data: TypeAlias = Path | Iterable[Any]

# Jobs that were interrupted, and may still hold their folders.
stopping: list[Task[Any]] = []


@dataclass(frozen=True, repr=False)
class Result:
    """What a job gives. It prints as on the command line, and is a table in a notebook."""

    job: str
    out: str | None
    """The run's folder. The result also stands for it, as in `compare(result, ...)`."""
    warnings: list[str]
    passed: bool | None
    """Whether the gate of `compare` passed, if it had one."""
    _json: str
    _text: str
    _html: str | None

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return json.loads(self._json)

    def to_pandas(self) -> pandas.DataFrame:
        """The main table, with its numbers unrounded. It needs pandas.

        There is a row for each system, or for each system and criterion of `grade`, or system and metric
        of `claims`, or model of `audit`. `compare` has one row.
        """
        import pandas

        result = self.to_dict()
        if "shard" in result or "dry_run" in result or self.job == "compare":
            rows = [result]
        elif self.job == "grade":
            rows = [
                {"system": system, "criterion": criterion, **mean}
                for system, means in result["systems"].items()
                for criterion, mean in means.items()
            ]
        elif self.job == "claims":
            rows = [
                {"system": system, "metric": metric, **interval, "count": found["counts"][metric]}
                for system, found in result["systems"].items()
                for metric, interval in found["intervals"].items()
            ]
        else:
            rows = result["models" if self.job == "audit" else "systems"]
        return pandas.json_normalize(rows, max_level=1)

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __fspath__(self) -> str:
        if self.out is None:
            raise UsageError(f"this {self.job} has no folder; run it with `out`")
        return self.out

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._html or f"<pre>{html.escape(self._text)}</pre>"


def run_job(job: str, flags: dict[str, Any], **data: Any) -> Result:
    progress, out = flags.pop("progress", True), flags.get("out")
    if job not in ("rank", "compare"):
        check_device(flags.get("device"))
    given = keywords({name: as_table(value) for name, value in data.items()} | flags)
    document, text, table, warnings, passed, error = call(lambda: native.run(job, given), progress, stopping)
    result = Result(
        job, None if out is None else os.path.abspath(out), warnings, passed, document, text, table
    )
    if error:
        error.result = result
        raise error
    return result


def arena(answers: Data | None = None, **flags: Any) -> Result:
    """Ranks systems from their answers: features, a judge, Bradley-Terry, a forest and a report.

    Rows have `query_id`, `query`, `system` and `answer`, or another tool's layout. The keywords are the
    flags of `dikast arena --help`, such as `judge`, `features`, `preset`, `labels` and `out`.
    """
    return run_job("arena", flags, answers=answers)


def rank(verdicts: Data | None = None, **flags: Any) -> Result:
    """Ranks systems from recorded verdicts, with Bradley-Terry.

    Rows have `model_a`, `model_b`, `winner` or `p_a`, and `query_id`. The keywords are the flags of
    `dikast rank --help`, such as `ties`, `bootstrap` and `map`.
    """
    return run_job("rank", flags, verdicts=verdicts)


def grade(answers: Data | None = None, **flags: Any) -> Result:
    """Grades each answer from 0 to 1, on built-in criteria or your own.

    The keywords are the flags of `dikast grade --help`, such as `judge`, `only`, `by` and `out`.
    `criteria` is a TOML file, or a dict from names to questions or to dicts of `question` and `levels`.
    """
    return run_job("grade", flags, answers=answers)


def audit(preferences: Data | None = None, **flags: Any) -> Result:
    """Measures how far judges and reward models can be trusted, by language.

    Rows have `prompt`, `chosen` and `rejected`; a benchmark's name will do too. The keywords are the flags
    of `dikast audit --help`, such as `model`, `scores` and `out`.
    """
    return run_job("audit", flags, preferences=preferences)


def claims(predictions: Data | None = None, **flags: Any) -> Result:
    """Checks articles claim by claim, against a reference or against their sources.

    The keywords are the flags of `dikast claims --help`, such as `references`, `verifier` and `metrics`.
    """
    return run_job("claims", flags, predictions=predictions)


def compare(run: Path, a: str | None = None, b: str | None = None, **flags: Any) -> Result:
    """Compares the systems `a` and `b` of an arena, or a run's grades with those of the run `against`.

    A run is its folder, or its `Result`. The keywords are the flags of `dikast compare --help`. A gate
    that fails is no exception: with `require`, look at the result's `passed`.
    """
    return run_job("compare", flags, run=run, a=a, b=b)
