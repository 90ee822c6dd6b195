"""What the tests of the Python package share. `scripts/check-python` runs them on the installed wheel."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "tests/fixtures/models"
SAMPLE = ROOT / "examples/answers.jsonl"
ANSWERS: list[dict[str, Any]] = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
EVIDENCE: dict[str, Any] = {"nli_model": MODELS / "deberta-v3", "reranker_model": MODELS / "bert"}
# The binary that cargo built, or else the wheel's own command.
COMMAND = [os.environ["DIKAST"]] if "DIKAST" in os.environ else [sys.executable, "-m", "dikast"]


def flags(keywords: dict[str, Any]) -> list[str]:
    named = {f"--{name.replace('_', '-')}": value for name, value in keywords.items()}
    return [flag if value is True else f"{flag}={value}" for flag, value in named.items()]


def command(*words: object, rows: list[Any] | None = None, **keywords: Any) -> Any:
    """What it prints with `--json`."""
    line = [*COMMAND, *map(str, words), *flags(keywords), "--json"]
    given = "".join(json.dumps(row) + "\n" for row in rows or [])
    done = subprocess.run(line, input=given, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def printed(task: str, model: str, rows: list[Any], **keywords: Any) -> list[dict[str, Any]]:
    return command("score", task, "-", rows=rows, model=MODELS / model, no_cache=True, **keywords)["rows"]


def script(code: str, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs `code` in a process of its own, which has `dikast` and `MODELS`."""
    whole = f"import dikast\nMODELS = {str(MODELS)!r}\n{textwrap.dedent(code)}"
    done = subprocess.run(
        [sys.executable, "-c", whole], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stderr
    return done
