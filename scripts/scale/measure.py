"""Checks that an arena of 360,000 answers takes at most 12 times as long as a tenth of it, and under 4 GB.

python scripts/scale/measure.py target/release/dikast [--rounds 2]

The answers are random words in each language's script: 20 systems, 18 languages, 1,000 queries a language.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

SYSTEMS = 20
# The first letter of each language's script, and how many follow it.
LETTERS = {
    **dict.fromkeys(["de", "en", "es", "fi", "fr", "id", "sw", "yo"], ("a", 26)),
    **dict.fromkeys(["ar", "fa"], ("\u0628", 18)),
    "bn": ("\u0995", 20),
    "hi": ("\u0915", 20),
    "ja": ("\u3042", 80),
    "ko": ("\uac00", 500),
    "ru": ("\u0430", 32),
    "te": ("\u0c15", 20),
    "th": ("\u0e01", 40),
    "zh": ("\u4e00", 2000),
}


class Cost(NamedTuple):
    cpu_seconds: float
    seconds: float
    gigabytes: float


def write_answers(path: Path, queries: int) -> None:
    lot = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for language, (first, count) in LETTERS.items():
            letters = [chr(ord(first) + at) for at in range(count)]
            longest, space = (2, "") if language in ("ja", "zh") else (8, " ")
            words = ["".join(lot.choices(letters, k=lot.randint(2, longest))) for _ in range(3000)]
            for query in range(queries):
                topic = lot.sample(words, 150)
                question, reference, *texts = (
                    space.join(lot.choices(topic, k=k)) for k in (8, 30, 60, 60, 60)
                )
                passages = [
                    {"id": str(at), "text": text, "relevant": at == 1} for at, text in enumerate(texts, 1)
                ]
                shared = {"query_id": query, "language": language, "query": question, "reference": reference}
                for system in range(SYSTEMS):
                    text = space.join(lot.choices(topic, k=lot.randint(15, 45) + system))
                    own = {
                        "system": f"s{system:02}",
                        "answer": f"{text} [{lot.randint(1, 3)}].",
                        "passages": passages,
                    }
                    print(json.dumps(shared | own, ensure_ascii=False), file=file)


def measure(dikast: Path, answers: Path) -> Cost:
    flags = ["--judge", "longest", "--features", "text", "--no-cache", "--overwrite"]
    started = time.monotonic()
    child = subprocess.Popen(
        [dikast, "arena", answers, *flags, "--out", answers.with_suffix("")], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("the arena failed")
    return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - started, usage.ru_maxrss * 1024 / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dikast", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        files = {queries: Path(scratch, f"{queries}.jsonl") for queries in (100, 1000)}
        costs: dict[int, list[Cost]] = {queries: [] for queries in files}
        for queries, path in files.items():
            write_answers(path, queries)
        for _ in range(arguments.rounds):
            for queries, path in files.items():
                costs[queries].append(cost := measure(arguments.dikast, path))
                print(
                    f"{queries * SYSTEMS * len(LETTERS):,} answers, {path.stat().st_size / 1e9:.2f} GB: "
                    f"{cost.cpu_seconds:.1f} s of CPU, {cost.seconds:.1f} s, peak {cost.gigabytes:.2f} GB",
                    flush=True,
                )
    ratio = min(costs[1000]).cpu_seconds / min(costs[100]).cpu_seconds
    print(f"Ten times the data takes {ratio:.1f} times the CPU time.")
    sys.exit(ratio > 12 or max(cost.gigabytes for cost in costs[1000]) >= 4)


if __name__ == "__main__":
    main()
