"""Holds a binary against the CPU, on tiny models. Needs only the standard library."""

import json
import os
import random
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures/models"
MODELS = sorted(file.parent for file in FIXTURES.glob("*/expected.json"))
# Between them: blocks of FP8, zeros, MXFP4, packed experts and tables, and every type of GGUF.
QUANTISED = ["quantised/fp8-block", "quantised/awq", "quantised/mxfp4", "gguf/every-type", "gguf/gemma4"]
PACKED = [FIXTURES.parent / name for name in QUANTISED]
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
    # The limit on each command, and a tool to run it under.
    seconds: float = 600
    tool: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.device} {self.dtype}" + (" plain" if self.plain else "")

    def run(self, *arguments: str, rows: str = "") -> subprocess.CompletedProcess[str]:
        command = [
            *self.tool,
            str(self.binary),
            *arguments,
            "--json",
            "--device",
            self.device,
            "--dtype",
            self.dtype,
        ]
        environment = os.environ | self.environment | {"DIKAST_KERNELS": "plain" if self.plain else "tuned"}
        return subprocess.run(
            command, input=rows, env=environment, capture_output=True, encoding="utf-8", timeout=self.seconds
        )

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
        rows = "".join(
            json.dumps({"query_id": at, "query": query}) + "\n" for at, query in enumerate(queries)
        )
        with tempfile.NamedTemporaryFile("w") as template:
            print("{{ query }}", file=template, flush=True)
            flags = ("--model", str(model), "--template", template.name, "--max-new-tokens", str(new_tokens))
            return self.document("generate", "answers", "-", "--no-cache", *flags, *arguments, rows=rows)


def answers(document: Any) -> list[str]:
    return [row["answer"] for row in document["rows"]]


def attempt(subject: str, dikast: Dikast, check: Callable[[], Line]) -> Line:
    """Whatever goes wrong in one check, the others are what a short stay on a GPU is for."""
    try:
        return check()
    except subprocess.TimeoutExpired as error:
        return Line(subject, str(dikast), f"no answer in {error.timeout:.0f} s", False)
    except Exception as error:
        return Line(subject, str(dikast), f"{type(error).__name__}: {error}", False)


def check_kernels(dikast: Dikast) -> Line:
    devices = dikast.document("doctor")["devices"]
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


def check_fixtures(dikast: Dikast, folders: list[Path], *, first_case_only: bool = False) -> Iterator[Line]:
    """Tiny checkpoints against what transformers gave in f32 on a CPU: each failure, then a summary."""
    end, limit, passed = 1 if first_case_only else None, TOLERANCES[dikast.dtype], [0.0]
    cases = [(at, case) for at in folders for case in json.loads((at / "expected.json").read_bytes())[:end]]

    def check(folder: Path, case: dict[str, Any]) -> Line:
        def measure() -> Line:
            error = case_error(dikast, folder, case)
            passed.extend([error] if error <= limit else [])
            return Line(subject, str(dikast), f"error {error:.1e} of {limit:.1e}", error <= limit)

        subject = f"{folder.name} {case['task']}"
        return attempt(subject, dikast, measure)

    # Most of a case's time is the start of its process.
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        lines = (done.result() for done in as_completed(pool.submit(check, *pair) for pair in cases))
        yield from (line for line in lines if not line.passed)
    result = (
        f"{len(passed) - 1} of {len(cases)} cases pass, with errors up to {max(passed):.1e} of {limit:.1e}"
    )
    yield Line(f"{len(folders)} fixtures", str(dikast), result, len(passed) > len(cases))


def check_generation(dikast: Dikast, model: Path, queries: list[str], new_tokens: int, *flags: str) -> Line:
    """Most replies must be the CPU's. Rounding may turn a near tie, but a fault would change them all."""
    found, expected = (
        answers(one.generate(model, queries, new_tokens, *flags))
        for one in (dikast, replace(dikast, device="cpu", dtype="f32", plain=False))
    )
    same = sum(ours == theirs != "" for ours, theirs in zip(found, expected, strict=True))
    result = f"{same} of {len(found)} replies are the CPU's"
    return Line(" ".join([f"generation, {model.name}", *flags]), str(dikast), result, 2 * same > len(found))


def letters(count: int, seed: int = 0) -> str:
    """About as many tokens, in the fixtures."""
    return "".join(random.Random(seed).choices("qxzjvk", k=count))


def check_training(dikast: Dikast, model: Path) -> Line:
    def losses(one: Dikast) -> list[float]:
        with tempfile.TemporaryDirectory() as out:
            rows = str(FIXTURES.parent / "training/answers.jsonl")
            flags = "--epochs 4 --learning-rate 0.01 --dropout 0 --validation 0 --no-cache".split()
            return list(
                one.document("tune", "lora", rows, "--model", str(model), "--out", out, *flags)["losses"]
            )

    found, expected = losses(dikast), losses(replace(dikast, device="cpu", dtype="f32", plain=False))
    # With wrong gradients the loss would not fall as it does on the CPU.
    error, fall = max(abs(a - b) for a, b in zip(found, expected, strict=True)), expected[0] - expected[-1]
    result = f"losses within {error:.1e} of the CPU's, which fall by {fall:.1e}"
    return Line(f"training, {model.name}", str(dikast), result, error < fall / 5)


def kernels(ways: list[Dikast], _: Path) -> Iterator[Line]:
    # The CPU's plain path is the reference, and so has nothing to be compared with.
    for way in (way for way in ways if not (way.device == "cpu" and way.plain)):
        yield attempt("kernels", way, partial(check_kernels, way))


def fixtures(ways: list[Dikast], _: Path) -> Iterator[Line]:
    for way in ways:
        yield from check_fixtures(way, MODELS)


def packed(ways: list[Dikast], _: Path) -> Iterator[Line]:
    for way in ways:
        yield from check_fixtures(way, PACKED)


def generation(ways: list[Dikast], _: Path) -> Iterator[Line]:
    """More prompts than can run at once, with a prefix so long that its keys are split among blocks. In
    bf16, the fixtures' large random weights would turn too many ties."""
    queries = [letters(540) + letters(1 + at % 70, at) for at in range(300)]
    for way in [way for way in ways if way.dtype != "bf16"][:2]:
        some = queries if way.dtype == "f16" else queries[:12]
        for model in ("qwen3", "qwen3_5-moe", "gpt-oss"):
            yield attempt(
                f"generation, {model}", way, partial(check_generation, way, FIXTURES / model, some, 6)
            )
        sampled = partial(check_generation, way, FIXTURES / "qwen3", some, 1, "--temperature", "0.5")
        yield attempt("generation, sampled", way, sampled)


def training(ways: list[Dikast], _: Path) -> Iterator[Line]:
    for way in [way for way in ways if way.dtype != "f16"][:2]:
        for model in (FIXTURES / "llama", FIXTURES / "gemma2", FIXTURES.parent / "quantised/awq"):
            yield attempt(f"training, {model.name}", way, partial(check_training, way, model))


def sanitizer(ways: list[Dikast], _: Path) -> Iterator[Line]:
    """The start-up check launches every kernel."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    program = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:{toolkit}")
    if not program or not ways[0].device.startswith("cuda"):
        yield Line("compute-sanitizer", str(ways[0]), "skipped: it needs CUDA's toolkit and a GPU", True)
        return

    def check(tool: str) -> Line:
        done = replace(ways[0], tool=(program, "--tool", tool, "--error-exitcode", "9")).run("doctor")
        said = [
            line.strip("= ") for line in (done.stdout + done.stderr).splitlines() if line.startswith("===")
        ]
        return Line(tool, str(ways[0]), "; ".join(said[1:4] + said[4:][-1:]), done.returncode == 0)

    for tool in ("memcheck", "racecheck"):
        yield attempt(tool, ways[0], partial(check, tool))


def settings(binary: Path, device: str) -> list[Dikast]:
    """Each way of running that has code of its own, the default first and the CPU last."""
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
