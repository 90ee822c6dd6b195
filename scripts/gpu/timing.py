"""Times dikast, transformers and vLLM on one random checkpoint and the same tokens. Each is a step of its
own, and a peer is compared with what dikast's step left in the shared folder.

No side's time includes loading or tokenising. The peers have a warm-up; dikast's first batch is part of
its time.
"""

import importlib
import importlib.util
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import native
import torch
from checkpoints import SHAPES, Tokens
from full_size import torch_device, writer_for
from parity import Dikast, Line, answers, attempt
from transformers_peer import Transformers
from workloads import Prompts, Timing, Writer

# How often each workload is done with new tokens, so as to run for some seconds.
REPEATS = {"0.6B": 12, "8B": 3, "hybrid-9B": 3}
# On an H100: rates, and leads over a peer.
TARGETS = {
    "8B prefill": 40_000,
    "8B generation": 3_000,
    "0.6B arena, transformers": 2,
    "8B arena, transformers": 2,
    "hybrid-9B arena, vLLM": 1.5,
}
LOADING_TARGET = 6
# What each of two GPUs is said to have free, so that the 8B model fits only when it is split.
SPLIT_GB = 13


@dataclass(frozen=True)
class Workload:
    name: str
    unit: str
    # How many of the unit one repeat holds.
    amount: int
    repeats: list[Prompts]
    # How transformers does the first repeat at one batch size, and the sizes to try.
    peer: Callable[[Transformers, int], Timing]
    batch_sizes: list[int]

    def prompts(self) -> Prompts:
        return Prompts(self.repeats[0].checkpoint, [one for each in self.repeats for one in each.prompts])

    def rate(self, seconds: float) -> float:
        return self.amount * len(self.repeats) / seconds


def workloads(writer: Writer, shape: str) -> list[Workload]:
    repeats = REPEATS[shape] if writer.shrink == 1 else 1
    prefill = [writer.prompts(64, 1000, 1000) for _ in range(repeats)]
    arena = [writer.question() for _ in range(repeats)]
    pairs = [writer.prompts(128, 100, 300) for _ in range(2 * repeats)]
    tokens, judged = sum(map(len, prefill[0].prompts)), [question.prompts() for question in arena]

    def with_reuse(peer: Transformers, size: int) -> Timing:
        return peer.time_with_reuse(arena[0], batch_size=size)

    return [
        Workload("prefill", "tokens", tokens, prefill, lambda peer, size: peer.time(prefill[0], size), [16]),
        Workload("arena", "pairs", len(judged[0].prompts), judged, with_reuse, [9, 18]),
        Workload("reranker", "pairs", 128, pairs, lambda peer, size: peer.time(pairs[0], size), [16, 32, 64]),
    ]


def to_generate(writer: Writer) -> tuple[list[Tokens], int]:
    """Prompts, and the tokens of each reply."""
    return writer.prompts(300 // writer.shrink, 2000, 2000).prompts, 512 // writer.shrink


def against_target(dikast: Dikast, name: str, figure: float) -> str:
    target = TARGETS.get(name) if dikast.device.startswith("cuda") else None
    return f"; H100 target of {target:,} {'met' if figure >= target else 'MISSED'}" if target else ""


def timer(dikast: Dikast) -> native.Dikast:
    return native.Dikast(dikast.binary, ("--device", dikast.device, "--dtype", dikast.dtype))


def time_dikast(ways: list[Dikast], scratch: Path, shape: str) -> Iterator[Line]:
    dikast, writer = ways[0], writer_for(ways[0], scratch, shape, SHAPES[shape])
    checkpoint, work, (prompts, new_tokens) = writer.checkpoint, workloads(writer, shape), to_generate(writer)

    def keep(name: str, unit: str, rate: float, outputs: list[float]) -> Line:
        (scratch / f"{name}.json").write_text(json.dumps([rate, outputs]))
        return Line(name, str(dikast), f"{rate:,.0f} {unit}/s{against_target(dikast, name, rate)}", True)

    def score(workload: Workload) -> Line:
        own = timer(dikast).time(workload.prompts())
        return keep(f"{shape} {workload.name}", workload.unit, workload.rate(own.seconds), own.outputs)

    def generate() -> Line:
        document = dikast.generate(checkpoint.folder, list(map(checkpoint.spell, prompts)), new_tokens)
        written = sum(len(answer.split()) for answer in answers(document))
        return keep(f"{shape} generation", "new tokens", written / document["model_seconds"], [])

    def load() -> Line:
        start = time.monotonic()
        scoring = timer(dikast).time(Prompts(checkpoint, [prompts[0][:8]])).seconds
        seconds = time.monotonic() - start - scoring
        met = f"; H100 target of {LOADING_TARGET} s {'met' if seconds < LOADING_TARGET else 'MISSED'}"
        result = f"{seconds:.1f} s to start, check, hash and load"
        result += met if shape == "8B" and dikast.device.startswith("cuda") else ""
        return Line(f"{shape} loading", str(dikast), result, True)

    def train() -> Line:
        texts = [(checkpoint.spell(prompt[:-50]), checkpoint.spell(prompt[-50:])) for prompt in prompts[:2]]
        rows = native.json_lines([{"prompt": prompt, "response": response} for prompt, response in texts])
        with tempfile.TemporaryDirectory() as out:
            flags = f"--model {checkpoint.folder} --out {out} --epochs 3 --validation 0 --no-cache".split()
            seconds = dikast.document("tune", "lora", "-", *flags, rows=rows)["step_seconds"][-1]
        return Line(f"{shape} training", str(dikast), f"{2 * len(prompts[0]) / seconds:,.0f} tokens/s", True)

    checks: dict[str, Callable[[], Line]] = {workload.name: partial(score, workload) for workload in work}
    checks |= {"generation": generate, "loading": load} | ({} if "hybrid" in shape else {"training": train})
    for name, check in checks.items():
        yield attempt(f"{shape} {name}", dikast, check)


def time_split(ways: list[Dikast], scratch: Path) -> Iterator[Line]:
    if ways[0].device != "cuda" or torch.cuda.device_count() < 2:
        yield Line("8B split in two", str(ways[0]), "skipped: it needs two GPUs", True)
        return
    prompts = workloads(writer_for(ways[0], scratch, "8B", SHAPES["8B"]), "8B")[0].prompts()
    whole = timer(ways[0]).time(prompts)
    os.environ["DIKAST_FREE_GB"] = str(SPLIT_GB)
    split = timer(replace(ways[0], device="cuda:0,1")).time(prompts)
    gap = max(abs(a - b) for a, b in zip(whole.outputs, split.outputs, strict=True))
    result = f"{whole.seconds / split.seconds:.2f}x the speed of one GPU; logits within {gap:.0e}"
    yield Line("8B split in two", f"cuda:0,1 {ways[0].dtype}", result, gap <= 0.5)


def beside(dikast: Dikast, scratch: Path, name: str, peer: str, rate: float, outputs: list[float]) -> Line:
    """A peer's rate, with dikast's lead and the gap between their logits where those are known."""
    subject, kept, result, gap = f"{name}, {peer}", scratch / f"{name}.json", f"{rate:,.0f} a second", 0.0
    if kept.exists():
        own_rate, own_outputs = json.loads(kept.read_text())
        lead = own_rate / rate
        result += f"; dikast has {lead:.2f}x that{against_target(dikast, subject, lead)}"
        gap = max((abs(a - b) for a, b in zip(own_outputs, outputs, strict=False)), default=0.0)
        result += f"; logits within {gap:.0e}" if outputs else ""
    # In bf16 both sides round at every layer. A wrong network would be off by 1 or more.
    return Line(subject, str(dikast), result, gap <= (1e-3 if dikast.dtype == "f32" else 0.5))


def time_transformers(ways: list[Dikast], scratch: Path, shape: str) -> Iterator[Line]:
    """The best of two runs at each batch size."""
    dikast, writer = ways[0], writer_for(ways[0], scratch, shape, SHAPES[shape])
    dtype = torch.float32 if dikast.dtype == "f32" else torch.bfloat16
    peer = Transformers(writer.checkpoint, dtype, torch_device(dikast))

    def check(name: str, workload: Workload) -> Line:
        best = min(workload.peer(peer, size) for size in workload.batch_sizes * 2)
        return beside(dikast, scratch, name, "transformers", workload.amount / best.seconds, best.outputs)

    for workload in workloads(writer, shape):
        name = f"{shape} {workload.name}"
        yield attempt(f"{name}, transformers", dikast, partial(check, name, workload))


def time_vllm(ways: list[Dikast], scratch: Path, shape: str) -> Iterator[Line]:
    dikast = ways[0]
    if dikast.device != "cuda" or not importlib.util.find_spec("vllm"):
        yield Line(f"{shape}, vLLM", str(dikast), "skipped: it needs vLLM and --device cuda", True)
        return
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    writer, vllm = writer_for(dikast, scratch, shape, SHAPES[shape]), importlib.import_module("vllm")
    work, (prompts, new_tokens) = workloads(writer, shape), to_generate(writer)
    # Its releases differ in how a hybrid model's prefixes can be reused.
    wanted: dict[str, Any] = (
        {"mamba_cache_mode": "align", "prefix_match_unit": 64} if "hybrid" in shape else {}
    )
    options = {name: value for name, value in wanted.items() if hasattr(vllm.EngineArgs, name)}
    options |= {"enable_prefix_caching": True, "max_model_len": 4096, "skip_tokenizer_init": True}
    peer = vllm.LLM(str(writer.checkpoint.folder), dtype="bfloat16", **options)
    yield Line(f"{shape}, vLLM", str(dikast), f"{vllm.__version__} with {options}", True)

    def seconds(prompts: list[Tokens], new_tokens: int) -> float:
        settings = vllm.SamplingParams(
            max_tokens=new_tokens, temperature=0, ignore_eos=True, detokenize=False
        )
        start = time.monotonic()
        peer.generate([{"prompt_token_ids": prompt} for prompt in prompts], settings, use_tqdm=False)
        return time.monotonic() - start

    seconds(writer.prompts(16, 1000, 1000).prompts, 4)
    for workload in work:
        rate = workload.rate(seconds(workload.prompts().prompts, 1))
        yield beside(dikast, scratch, f"{shape} {workload.name}", "vLLM", rate, [])
    rate = len(prompts) * new_tokens / seconds(prompts, new_tokens)
    yield beside(dikast, scratch, f"{shape} generation", "vLLM", rate, [])
