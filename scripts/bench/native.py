"""The engines that run as their own process: dikast, and the stock candle-transformers models."""

import contextlib
import json
import math
import re
import select
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from workloads import Chats, Pairs, Prompts, Timing

ROOT = Path(__file__).resolve().parents[2]


def json_lines(rows: Sequence[Any]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def run_for_json(command: Sequence[str | Path], text: str) -> tuple[Any, int]:
    """What the command prints when it is fed `text`, and its peak memory in bytes."""
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as errors:
        given.write(text)
        given.seek(0)
        with subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=errors) as process:
            assert process.stdout is not None
            peak = watch_memory(process)
            output = process.stdout.read()
        if process.returncode:
            errors.seek(0)
            raise RuntimeError(f"{command[0]} failed: {errors.read()}")
    return json.loads(output), peak


def watch_memory(process: "subprocess.Popen[bytes]") -> int:
    """The process's high-water mark up to its first output, on Linux.

    The mark that `wait4` reports would start from the size of this process, PyTorch included.
    """
    assert process.stdout is not None
    peak = 0
    while not select.select([process.stdout], [], [], 0.05)[0]:
        with contextlib.suppress(OSError, TypeError):
            peak = high_water_mark(process.pid)
    return peak


def high_water_mark(process: int | str) -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])  # type: ignore[index]


@cache
def built(*cargo_arguments: str) -> Path:
    """Builds one target, and gives its executable. Only a bench target optimises Candle fully."""
    profile = "bench" if "--bench" in cargo_arguments else "release"
    command = ["cargo", "build", "--profile", profile, "--message-format=json", *cargo_arguments]
    messages = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    targets = [json.loads(line) for line in messages.splitlines()]
    return next(
        Path(built["executable"])
        for built in targets
        if built.get("executable") and built["target"]["name"] == cargo_arguments[-1]
    )


@dataclass(frozen=True)
class Dikast:
    binary: Path
    flags: Sequence[str] = ("--device", "cpu")

    def score(self, task: str, folder: Path, rows: list[dict[str, Any]]) -> tuple[Any, int]:
        command = [str(self.binary), "score", task, "-", "--model", str(folder), "--json", "--no-cache"]
        return run_for_json([*command, "--max-unscored", "0", *self.flags], json_lines(rows))

    def time(self, work: Prompts | Pairs, model: Path | None = None) -> Timing:
        """`model` has the tokenizer of the work's checkpoint, and takes its place."""
        checkpoint, model = work.checkpoint, model or work.checkpoint.folder
        if isinstance(work, Prompts):
            choices = [checkpoint.spell([label]) for label in work.labels]
            rows = [{"prompt": checkpoint.spell(prompt), "choices": choices} for prompt in work.prompts]
            result, peak = self.score("choice", model, rows)
            outputs = [math.log(a / b) for a, b in (row["probabilities"] for row in result["rows"])]
        else:
            fields = ("query", "passage") if work.task == "rerank" else ("premise", "hypothesis")
            rows = [dict(zip(fields, pair, strict=True)) for pair in work.pairs]
            result, peak = self.score(work.task, model, rows)
            outputs = [
                row["score"] if "score" in row else math.log(row["entailment"]) for row in result["rows"]
            ]
        return Timing(result["model_seconds"], outputs, peak)

    def time_generation(self, work: Chats) -> Timing:
        rows = [{"query_id": index, "query": message} for index, message in enumerate(work.messages)]
        with tempfile.NamedTemporaryFile("w") as template:
            print("{{ query }}", file=template, flush=True)
            command = [str(self.binary), "generate", "answers", "-", "--model", str(work.checkpoint.folder)]
            command += ["--template", template.name, "--max-new-tokens", str(work.new_tokens)]
            result, peak = run_for_json([*command, "--json", "--no-cache", *self.flags], json_lines(rows))
        return Timing(result["model_seconds"], [work.checksum(row["answer"]) for row in result["rows"]], peak)


@dataclass(frozen=True)
class StockCandle:
    """benches/stock_candle.rs. Without a `binary`, it is built when it is first needed."""

    binary: Path | None

    def time(self, work: Prompts | Pairs, batch_size: int = 1) -> Timing:
        job: dict[str, Any] = {"folder": str(work.checkpoint.folder), "batch_size": batch_size}
        if isinstance(work, Prompts):
            job |= {
                "task": "prefill",
                "labels": work.labels,
                "inputs": [{"ids": ids} for ids in work.prompts],
            }
        else:
            pairs = work.checkpoint.tokenizer.encode_batch(work.pairs)
            job |= {"task": work.task, "inputs": [{"ids": p.ids, "type_ids": p.type_ids} for p in pairs]}
        result, peak = run_for_json(
            [self.binary or built("--bench", "stock_candle"), "--job"], json.dumps(job)
        )
        return Timing(result["seconds"], result["outputs"], peak)
