"""Time and memory of each command, at a usual size and at ten times it, as a Markdown table.

python scripts/scale/measure.py target/release/dikast [--only WORD...] [--rounds 1] [--large]

Models are the tiny test checkpoints, so the figures are dikast's own work around a model.
It fails if a case misses its target, or if a run takes 4 GB.
"""

import argparse
import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from inputs import answers, preferences, premises, rewards, scores, table, verdicts

MODELS = "models"
LLAMA, NLI = f"{MODELS}/llama", f"{MODELS}/deberta-v3"
BY_LENGTH = "--judge longest --features text --out run"
ENCODERS = f"--nli-model {NLI} --reranker-model {MODELS}/bert"


class Case(NamedTuple):
    command: str
    grows: str
    usual: int
    # Writes the input of a size, and gives the command lines. Only the last is measured.
    lines: Callable[[int], list[str]]
    # Targets, at ten times the usual size.
    most_growth: float = math.inf
    most_seconds: float = math.inf
    most_megabytes: float = 4000


class Cost(NamedTuple):
    cpu_seconds: float
    seconds: float
    megabytes: float


def arena(file: str, flags: str = "") -> list[str]:
    return [f"arena {file} {BY_LENGTH} {flags}"]


def after_arena(systems: int, queries: int, line: str) -> list[str]:
    return [f"arena {answers(systems, queries)} --judge longest --features length --out run", line]


def judged(queries: int, flags: str = "") -> str:
    return f"arena {answers(4, queries, 6, 1)} --judge {LLAMA} --features none --probes 0 --out run {flags}"


def claims(file: str) -> list[str]:
    return [f"claims --predictions {file} --verifier {NLI} --out run"]


def fit(systems: int, features: int = 8) -> str:
    return f"surrogate fit {table(systems, features)} --save forest.json"


def agree(systems: int, topics: int) -> list[str]:
    return [f"agree {scores('a.jsonl', systems, topics)} {scores('b.jsonl', systems, topics)}"]


def grade(file: str) -> str:
    return f"grade {file} {ENCODERS} --out run"


CASES = [
    Case("arena", "systems", 20, lambda n: arena(answers(systems=n)), most_growth=15),
    Case("arena", "queries", 100, lambda n: arena(answers(queries=n))),
    Case("arena", "languages", 1, lambda n: arena(answers(languages=n))),
    Case("arena", "words an answer", 2000, lambda n: arena(answers(4, 10, words=n))),
    Case("arena", "passages and words", 1000, lambda n: arena(answers(4, 5, words=n, passages=n))),
    Case("arena --budget", "systems", 20, lambda n: arena(answers(systems=n), f"--budget {10 * n}")),
    Case("arena --paper", "systems", 10, lambda n: arena(answers(systems=n), "--paper")),
    Case("arena, a chat judge", "queries", 2, lambda n: [judged(n)]),
    Case(
        "arena, the evidence judge",
        "systems",
        10,
        lambda n: [f"arena {answers(n, 1)} --judge evidence {ENCODERS} --features none --out run"],
    ),
    Case("rank", "systems", 200, lambda n: [f"rank {verdicts(n, 100, n)}"], most_seconds=120),
    Case("rank", "verdicts", 100_000, lambda n: [f"rank {verdicts(50, n // 100, 100)}"]),
    Case("rank", "files", 1000, lambda n: [f"rank {verdicts(10, n, 10, files=n)}"]),
    Case(
        "report",
        "systems",
        20,
        lambda n: after_arena(n, 20, "report run --out page.html"),
    ),
    Case("compare", "queries", 500, lambda n: after_arena(4, n, "compare run s0 s1")),
    Case("show", "queries", 500, lambda n: after_arena(4, n, "show run 0 s0 s1")),
    Case("verify", "queries", 500, lambda n: after_arena(4, n, "verify run")),
    Case("merge", "shards", 5, lambda n: [*(judged(n, f"--shard {i}/{n}") for i in range(n)), "merge run"]),
    Case("grade", "queries", 5, lambda n: [grade(answers(2, n))]),
    Case("grade", "systems", 10, lambda n: [grade(answers(n, 1))]),
    Case("audit", "rows", 200, lambda n: [f"audit {preferences(n)} --model {LLAMA}-reward --out run"]),
    Case("audit --scores", "rows", 10_000, lambda n: [f"audit --scores {rewards(n)} --out run"]),
    Case("claims", "topics", 5, lambda n: claims(answers(2, n))),
    Case("claims", "sentences", 30, lambda n: claims(answers(1, 1, words=12 * n))),
    Case("claims", "sources", 20, lambda n: claims(answers(1, 1, passages=n))),
    Case("agree", "topics", 100, lambda n: agree(10, n)),
    Case("agree", "systems", 10, lambda n: agree(n, 20)),
    Case("score", "rows", 100_000, lambda n: [f"score nli {premises(n)} --model {NLI}"], most_megabytes=150),
    Case("score --json", "rows", 100_000, lambda n: [f"score nli {premises(n)} --model {NLI} --json"]),
    Case("score", "words a row", 10_000, lambda n: [f"score nli {premises(10, n)} --model {NLI}"]),
    Case("surrogate fit", "systems", 20, lambda n: [fit(n)]),
    Case("surrogate fit", "features", 8, lambda n: [fit(20, n)]),
    Case("surrogate predict", "systems", 20, lambda n: [fit(n), "surrogate predict forest.json table.jsonl"]),
    Case("tune head", "rows", 200, lambda n: [f"tune head {preferences(n)} --model {LLAMA} --out run"]),
    Case("tune lora", "rows", 20, lambda n: [f"tune lora {preferences(n)} --model {LLAMA} --out run"]),
    Case(
        "generate",
        "queries",
        20,
        lambda n: [f"generate answers {answers(1, n, passages=1)} --model {LLAMA} --max-new-tokens 8"],
    ),
]
LARGE = Case(
    "arena, 20 systems in 18 languages",
    "queries a language",
    100,
    lambda n: arena(answers(20, n, languages=18)),
)


def run(dikast: Path, line: str) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        started, environment = time.monotonic(), os.environ | {"DIKAST_CACHE": str(Path("cache").resolve())}
        child = subprocess.Popen(
            [dikast, *line.split()], stdout=subprocess.DEVNULL, stderr=log, env=environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"`{line}` failed:\n{log.read()}")
    return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - started, usage.ru_maxrss * 1024 / 1e6)


def measure(dikast: Path, case: Case, size: int) -> Cost:
    models = Path(__file__).resolve().parents[2] / "tests/fixtures/models"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path(MODELS).symlink_to(models)
        return [run(dikast, line) for line in case.lines(size)][-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dikast", type=lambda path: Path(path).resolve())
    parser.add_argument(
        "--only", nargs="+", default=[""], help="cases whose `COMMAND: WHAT GROWS` has one of these"
    )
    parser.add_argument("--rounds", type=int, default=1, help="the fastest counts")
    parser.add_argument("--large", action="store_true", help="only an arena of 36,000 and 360,000 answers")
    arguments = parser.parse_args()
    print(
        "| Command | What grows | From | CPU seconds | Growth | Seconds at ten times | Peak MB |\n"
        + "|---" * 7
        + "|"
    )
    failed = False
    for case in [LARGE] if arguments.large else CASES:
        if not any(words in f"{case.command}: {case.grows}" for words in arguments.only):
            continue
        sizes = (case.usual, 10 * case.usual)
        rounds = [[measure(arguments.dikast, case, size) for size in sizes] for _ in range(arguments.rounds)]
        usual, large = (min(costs) for costs in zip(*rounds, strict=True))
        growth = large.cpu_seconds / usual.cpu_seconds
        failed |= growth > case.most_growth or large.seconds > case.most_seconds
        failed |= large.megabytes > case.most_megabytes
        print(
            f"| `{case.command}` | {case.grows} | {case.usual:,} "
            f"| {usual.cpu_seconds:.2f} to {large.cpu_seconds:.2f} "
            f"| {growth:.1f}x | {large.seconds:.1f} | {usual.megabytes:.0f} to {large.megabytes:.0f} |",
            flush=True,
        )
    sys.exit(failed)


if __name__ == "__main__":
    main()
