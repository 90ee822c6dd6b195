"""Holds a binary's kernels and model fixtures against the CPU. Needs only the standard library."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures/models"
# Between them: blocks of FP8, zeros, MXFP4, packed experts and tables, and every type of GGUF.
QUANTISED = ["quantised/fp8-block", "quantised/awq", "quantised/mxfp4", "gguf/every-type", "gguf/gemma4"]
# As a share of a number's size, or absolutely below 1. The fixtures' large random weights magnify
# rounding, so the 16-bit limits are wider than a trained model needs.
TOLERANCES = {"f32": 1e-3, "f16": 2e-2, "bf16": 1.5e-1}


class RunError(Exception):
    """The binary failed, or its output was not what was asked for."""


@dataclass(frozen=True)
class Line:
    """One row of the final table."""

    subject: str
    setting: str
    result: str
    passed: bool


@dataclass(frozen=True)
class Dikast:
    binary: Path
    device: str
    dtype: str
    plain: bool = False
    environment: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.device} {self.dtype}" + (" plain" if self.plain else "")

    def run(self, *arguments: str, rows: str = "") -> subprocess.CompletedProcess[str]:
        command = [str(self.binary), *arguments, "--json", "--device", self.device, "--dtype", self.dtype]
        environment = os.environ | self.environment | {"DIKAST_KERNELS": "plain" if self.plain else "tuned"}
        return subprocess.run(command, input=rows, env=environment, capture_output=True, encoding="utf-8")

    def document(self, *arguments: str, rows: str = "") -> Any:
        done = self.run(*arguments, rows=rows)
        if not done.stdout:
            raise RunError(f"exit {done.returncode}: {done.stderr.strip()}")
        return json.loads(done.stdout)

    def score(self, task: str, model: Path, rows: list[Any], *arguments: str) -> Any:
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        return self.document("score", task, "-", "--model", str(model), "--no-cache", *arguments, rows=lines)

    def generate(self, model: Path, queries: list[str], new_tokens: int, *arguments: str) -> Any:
        """Each query is a whole message."""
        rows = "".join(json.dumps({"query_id": at, "query": query}) + "\n" for at, query in enumerate(queries))
        with tempfile.NamedTemporaryFile("w") as template:
            print("{{ query }}", file=template, flush=True)
            flags = ("--model", str(model), "--template", template.name, "--max-new-tokens", str(new_tokens))
            return self.document("generate", "answers", "-", "--no-cache", *flags, *arguments, rows=rows)


def answers(document: Any) -> list[str]:
    return [row["answer"] for row in document["rows"]]


def check_kernels(dikast: Dikast) -> Line:
    try:
        devices = dikast.document("doctor")["devices"]
    except RunError as error:
        return Line("kernels", str(dikast), str(error), False)
    checks = [check for device in devices for check in device["checks"]]
    faults = [f"{check['path']} {check['operation']}: {check['fault']}" for check in checks if check["fault"]]
    if faults:
        return Line("kernels", str(dikast), "; ".join(faults), False)
    worst = max(checks, key=lambda check: check["error"] / check["tolerance"])
    result = f"{devices[0]['backend']}: {len(checks)} checks, worst error {worst['error']:.1e}"
    return Line("kernels", str(dikast), f"{result} of {worst['tolerance']:.0e}", True)


def errors(found: Any, expected: Any) -> Iterator[float]:
    if isinstance(expected, dict):
        if "unscored" in found:
            raise RunError(f"unscored: {found['unscored']}")
        # Perplexity only restates the mean log-probability.
        for key in expected.keys() - {"perplexity"}:
            yield from errors(found[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            yield from errors(*pair)
    else:
        yield abs(found - expected) / max(1.0, abs(expected))


def case_error(dikast: Dikast, folder: Path, case: dict[str, Any]) -> float:
    arguments = [argument.replace("{}", str(folder)) for argument in case["arguments"]]
    with tempfile.TemporaryDirectory() as scratch:
        if "config" in case:
            folder = Path(shutil.copytree(folder, Path(scratch) / "model"))
            (folder / "config.json").write_text(json.dumps(case["config"]))
        model = min(folder.glob("*.gguf"), default=folder)
        rows = dikast.score(case["task"], model, case["rows"], *arguments)["rows"]
    return max(errors(rows, case["expected"]))


def check_fixtures(dikast: Dikast, *, first_case_only: bool = False) -> Line:
    """Every tiny checkpoint and some quantised ones, against what transformers gave in f32 on a CPU."""
    files = sorted(FIXTURES.glob("*/expected.json"))
    files += [FIXTURES.parent / name / "expected.json" for name in QUANTISED]
    end = 1 if first_case_only else None
    cases = [(file.parent, case) for file in files for case in json.loads(file.read_bytes())[:end]]

    def measure(folder: Path, case: dict[str, Any]) -> tuple[float, str]:
        try:
            return case_error(dikast, folder, case), f"{folder.name} {case['task']}"
        except RunError as error:
            return float("inf"), f"{folder.name} {case['task']}: {error}"

    # Most of a case's time is the start of its process.
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        worst, where = max(pool.map(lambda pair: measure(*pair), cases))
    limit = TOLERANCES[dikast.dtype]
    result = f"{len(files)} models, {len(cases)} cases, worst error {worst:.1e} of {limit:.1e} ({where})"
    return Line("model fixtures", str(dikast), result, worst <= limit)


def settings(binary: Path, device: str) -> list[Dikast]:
    """Each way of running that has code of its own, the default first."""
    cpu = Dikast(binary, "cpu", "f32")
    if device == "cpu":
        return [cpu, replace(cpu, plain=True)]
    gpu = Dikast(binary, device, "bf16")
    return [gpu, replace(gpu, dtype="f16"), replace(gpu, dtype="f32"), replace(gpu, plain=True), cpu]


def report(lines: list[Line]) -> int:
    """Prints the table, and gives the exit code."""
    marks = {True: "ok", False: "FAILED"}
    rows = [("", "", "setting", "result")]
    rows += [(marks[line.passed], line.subject, line.setting, line.result) for line in lines]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    for row in rows:
        print(*(cell.ljust(width) for cell, width in zip(row, widths, strict=False)), row[3], sep="  ")
    return int(not all(line.passed for line in lines))
