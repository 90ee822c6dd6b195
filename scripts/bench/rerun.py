"""Times whole commands: a fully cached arena of about 100,000 verdicts, and the first score of a real model.

python scripts/bench/rerun.py [--queries N] [--keep FOLDER]

The arena's judge has SmolLM2's tokenizer and almost no weights, so that the cache fills quickly. A
cached run never reads the weights.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers
from audit import almost_no_weights, save_with_tokenizer
from checkpoints import Checkpoint
from native import built, json_lines, run_for_json
from speed import DECODER
from workloads import Writer

SYSTEMS, PASSAGES, ROUNDS = 19, 8, 3


def answers(writer: Writer, queries: int) -> Iterator[dict[str, Any]]:
    """As in the arena of speed.py: 1,000 tokens before two answers of 110 to 190."""

    def text(shortest: int, longest: int) -> str:
        return writer.checkpoint.spell(writer.text(shortest, longest)).strip()

    for query in range(queries):
        passages = [{"id": str(number + 1), "text": text(90, 110) + "."} for number in range(PASSAGES)]
        shared = {"query_id": query, "language": "en", "query": text(10, 20) + "?", "passages": passages}
        for system in range(SYSTEMS):
            cited = " ".join(f"{text(32, 58)} [{1 + (system + part) % PASSAGES}]." for part in range(3))
            yield shared | {"system": f"system-{system}", "answer": cited}


def timed(command: list[Any], text: str = "") -> tuple[float, Any, int]:
    start = time.perf_counter()
    result, peak = run_for_json([*command, "--device", "cpu", "--json"], text)
    return time.perf_counter() - start, result, peak


def measure(binary: Path, folder: Path, queries: int) -> None:
    library: Any = transformers
    real, judge, file = Checkpoint.download(DECODER), folder / "judge", folder / "answers.jsonl"
    if not judge.exists():
        save_with_tokenizer(library.LlamaForCausalLM(almost_no_weights()), judge)
    file.write_text(json_lines(list(answers(Writer(real), queries))))
    arena = [binary, "arena", file, "--judge", judge, "--cache", folder / "cache"]
    arena += ["--pairs", "all", "--features", "none", "--out", folder / "run", "--overwrite"]
    timed(arena)
    runs = [timed(arena) for _ in range(ROUNDS)]
    seconds, (_, result, peak) = sorted(run[0] for run in runs), runs[0]
    if result["work"]["computed"]:
        raise SystemExit("the rerun was not fully cached")
    print(
        f"A cached arena of {queries * SYSTEMS * (SYSTEMS - 1) // 2:,} verdicts, each in both orders: "
        f"{statistics.median(seconds):.1f} s ({seconds[0]:.1f} to {seconds[-1]:.1f}), {peak / 1e9:.2f} GB"
    )

    score = [binary, "score", "judge", "-", "--model", real.folder, "--cache", folder / "cache"]
    pairs = [
        {"query": f"Is {time.time() + n} odd?", "answer_a": "Yes.", "answer_b": "No."} for n in range(ROUNDS)
    ]
    first = statistics.median(timed(score, json_lines([pair]))[0] for pair in pairs)
    print(f"From the command's start to one verdict of {DECODER}: {first:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--queries", type=int, default=585, help="each gives 171 verdicts")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work here, and keep the filled cache")
    parser.add_argument("--dikast", type=Path, help="a binary to time [default: build this checkout]")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(
            arguments.dikast or built("--bin", "dikast"), arguments.keep or Path(scratch), arguments.queries
        )


if __name__ == "__main__":
    main()
