"""Runs engines in alternating rounds, and prints how they compare."""

import ctypes
import gc
import importlib
import multiprocessing
import re
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from native import high_water_mark
from workloads import Timing

TOLERANCE = 1e-3
COLUMNS = ["Workload", "Engine", "Rate", "Mean error", "Largest", "Peak memory", "Of the ceiling"]
# dikast in each arithmetic, as contests name it. Errors are measured against the first.
OURS = {"f32": "dikast", "bf16": "dikast, bf16", "int8": "dikast, int8"}
COLUMNS += [f"Lead of {dtype} (range)" for dtype in OURS]
HEADER = f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|"

Way = Callable[[], Timing]


@dataclass(frozen=True)
class Contest:
    """Each engine's ways of doing one workload, dikast's first. Its fastest way in round one counts."""

    amount: float
    unit: str
    engines: dict[str, list[Way]]
    # The floating-point operations that the workload cannot do without.
    operations: float | None = None
    # How far one output is from another.
    distance: Callable[[float, float], float] = lambda a, b: abs(a - b)


def is_exact(engine: str) -> bool:
    """An engine whose name has a coarser type than f32 is shown, but need not agree."""
    return not re.search(r"f16|int8|Q\d_", engine)


def scaled(way: Way, factor: float) -> Way:
    def run() -> Timing:
        timing = way()
        return timing._replace(seconds=timing.seconds * factor)

    return run


class Peer:
    """An engine in a process of its own, so that its memory and its threads are its own too."""

    def __init__(self, module: str, name: str, *arguments: Any) -> None:
        self.recipe = (module, name, *arguments)
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def way(self, method: str, *arguments: Any) -> Way:
        return lambda: self.process.submit(run_here, self.recipe, method, arguments).result()


@cache
def started(module: str, name: str, *arguments: Any) -> Any:
    engine = getattr(importlib.import_module(module), name)(*arguments)
    # Converting a large model leaves behind memory that the other engines need.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return engine


def run_here(recipe: tuple[Any, ...], method: str, arguments: tuple[Any, ...]) -> Timing:
    engine = started(*recipe)
    # Linux then forgets the peaks of converting the model and of other ways.
    Path("/proc/self/clear_refs").write_text("5")
    timing: Timing = getattr(engine, method)(*arguments)
    return timing._replace(peak_bytes=high_water_mark("self"))


def hold(name: str, contest: Contest, rounds: int, ceiling: Way | None = None) -> bool:
    """Prints a line for each engine, and says whether the exact ones' outputs agree with dikast's.

    `ceiling` gives the seconds that one operation takes in the best matrix product.
    """
    chosen, timings = {}, {}
    for engine, ways in contest.engines.items():
        first, chosen[engine] = min(((way(), way) for way in ways), key=lambda tried: tried[0].seconds)
        timings[engine] = [first]
    for _ in range(1, rounds):
        for engine, way in chosen.items():
            timings[engine].append(way())
    fastest = min(ceiling().seconds for _ in range(rounds)) if ceiling and contest.operations else None

    agree = True
    for engine, runs in timings.items():
        seconds = statistics.median(run.seconds for run in runs)
        # A peer may have run only the first of the prompts.
        errors = list(map(contest.distance, runs[0].outputs, timings["dikast"][0].outputs))
        agree &= max(errors) < TOLERANCE or not is_exact(engine)
        cells = [name, engine, f"{contest.amount / seconds:.4g} {contest.unit}/s"]
        cells += [f"{statistics.mean(errors):.2g}", f"{max(errors):.2g}"]
        cells.append(f"{runs[0].peak_bytes / 1e9:.2f} GB" if runs[0].peak_bytes else "")
        if fastest and contest.operations:
            cells.append(f"{contest.operations * fastest / seconds:.0%} of {1e-9 / fastest:.0f} GFLOP/s")
        else:
            cells.append("")
        cells += [
            lead(timings[own], runs) if own in timings and own != engine else "" for own in OURS.values()
        ]
        print("|", " | ".join(cells), "|", flush=True)
    return agree


def lead(ours: list[Timing], theirs: list[Timing]) -> str:
    ratios = sorted(other.seconds / own.seconds for own, other in zip(ours, theirs, strict=True))
    return f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
