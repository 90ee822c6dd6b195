"""Times dikast and transformers on one random checkpoint and the same tokens, and compares their logits.

The workloads and both engines are those of scripts/bench. Neither side's time includes loading or
tokenising. transformers has a warm-up; dikast's first batch is part of its time.
"""

import gc
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import native
import torch
from checkpoints import SHAPES, Checkpoint
from parity import Dikast, Line
from transformers_peer import Transformers
from workloads import Prompts, Timing, Writer

# How often dikast does each workload with new tokens, so as to run for some seconds.
REPEATS = {"tiny": 1, "0.6B": 12, "8B": 3}
PREFILL_TARGET = 35_000
ARENA_TARGET = 2.0
# What each of two GPUs is left with, so that the 8B model fits only when it is split.
SPLIT_MEMORY = 13 * 10**9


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


def workloads(writer: Writer, repeats: int) -> list[Workload]:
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


def time_peer(checkpoint: Checkpoint, device: str, dtype: torch.dtype, work: list[Workload]) -> list[Timing]:
    """The best of two runs at each batch size."""
    peer = Transformers(checkpoint, dtype, device)
    return [min(workload.peer(peer, size) for size in workload.batch_sizes * 2) for workload in work]


def target(shape: str, workload: str, rate: float, lead: float) -> str:
    if workload == "prefill" and shape == "8B":
        return f"; H100 target of {PREFILL_TARGET:,} {'met' if rate >= PREFILL_TARGET else 'MISSED'}"
    if workload == "arena" and shape != "tiny":
        return f"; H100 target of {ARENA_TARGET:.0f}x {'met' if lead >= ARENA_TARGET else 'MISSED'}"
    return ""


def time_split(dikast: Dikast, prompts: Prompts) -> Timing:
    taken = [
        torch.empty(torch.cuda.mem_get_info(gpu)[0] - SPLIT_MEMORY, dtype=torch.uint8, device=f"cuda:{gpu}")
        for gpu in (0, 1)
    ]
    timing = native.Dikast(dikast.binary, ("--device", "cuda:0,1", "--dtype", dikast.dtype)).time(prompts)
    del taken
    torch.cuda.empty_cache()
    return timing


def compare(dikast: Dikast, shape: str) -> Iterator[Line]:
    # In bf16 both sides round at every layer. A wrong network would be off by 1 or more.
    dtype, tolerance = (torch.float32, 1e-3) if dikast.dtype == "f32" else (torch.bfloat16, 0.5)
    device = "mps" if dikast.device == "metal" else dikast.device
    ours = native.Dikast(dikast.binary, ("--device", dikast.device, "--dtype", dikast.dtype))
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = SHAPES[shape].save_random(Path(scratch), dtype, device)
        work = workloads(Writer(checkpoint, shrink=10 if shape == "tiny" else 1), REPEATS[shape])
        peer_timings = time_peer(checkpoint, device, dtype, work)
        # dikast sizes its batches from the memory that it finds free.
        gc.collect()
        if device != "cpu":
            torch.get_device_module(device).empty_cache()

        for workload, theirs in zip(work, peer_timings, strict=True):
            prompts = Prompts(checkpoint, [one for each in workload.repeats for one in each.prompts])
            own = ours.time(prompts)
            rate = workload.amount * len(workload.repeats) / own.seconds
            their_rate = workload.amount / theirs.seconds
            gap = max(abs(a - b) for a, b in zip(own.outputs, theirs.outputs, strict=False))
            result = (
                f"{rate:,.0f} {workload.unit}/s, transformers {their_rate:,.0f}: {rate / their_rate:.2f}x"
            )
            result += f"; logits within {gap:.0e}{target(shape, workload.name, rate, rate / their_rate)}"
            yield Line(f"{shape} {workload.name}", str(dikast), result, gap <= tolerance)
            if (shape, workload.name, device) == ("8B", "prefill", "cuda") and torch.cuda.device_count() > 1:
                split = time_split(dikast, prompts)
                gap = max(abs(a - b) for a, b in zip(own.outputs, split.outputs, strict=True))
                result = f"{own.seconds / split.seconds:.2f}x the speed of one GPU; logits within {gap:.0e}"
                yield Line("8B split in two", f"cuda:0,1 {dikast.dtype}", result, gap <= tolerance)
