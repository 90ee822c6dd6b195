"""Times 200 greedy replies of very uneven length on two binaries in turn, and compares their texts.

python scripts/bench/uneven.py OTHER_BINARY [--rounds N]

One prompt in ten asks for a story, which runs to hundreds of tokens, and the others for a word. Each
starts with a random number, so that sorting does not bring the stories together.
"""

import argparse
import random
import statistics
import sys
import tempfile
from pathlib import Path

from checkpoints import Checkpoint
from native import built, json_lines, run_for_json

MODEL, REPLIES, MOST_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 200, 512
THINGS = "river fox lemon crow ruby cloud tulip frog coal swan".split()


def queries() -> list[str]:
    draw = random.Random(0)
    asks = ["Tell a long story about a {}.", *["What colour is a {}? Answer with one word."] * 9]
    return [f"{draw.randrange(1000)}. {asks[at % 10].format(draw.choice(THINGS))}" for at in range(REPLIES)]


def generate(binary: Path, checkpoint: Checkpoint) -> tuple[float, list[str]]:
    rows = json_lines([{"query_id": at, "query": query} for at, query in enumerate(queries())])
    with tempfile.NamedTemporaryFile("w") as template:
        print("{{ query }}", file=template, flush=True)
        flags = f"--template {template.name} --max-new-tokens {MOST_TOKENS} --device cpu --no-cache --json"
        command = [str(binary), "generate", "answers", "-", "--model", str(checkpoint.folder)]
        result, _ = run_for_json(command + flags.split(), rows)
    return result["model_seconds"], [row["answer"] for row in result["rows"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dikast", type=Path, help="a binary to time [default: build this checkout]")
    arguments = parser.parse_args()
    binary, checkpoint = arguments.dikast or built("--bin", "dikast"), Checkpoint.download(MODEL)
    for _ in range(arguments.rounds):
        (own, texts), (other, expected) = (generate(one, checkpoint) for one in (binary, arguments.other))
        print(f"{own:.1f} s against {other:.1f} s: {other / own:.2f}x", flush=True)
        if texts != expected:
            sys.exit("the texts differ")
    lengths = [len(checkpoint.tokenizer.encode(text).ids) for text in texts]
    print(
        f"The same {len(texts)} replies, of {min(lengths)} to {max(lengths)} tokens: "
        f"{statistics.median(lengths):.0f} at the median, and {sum(lengths):,} in all"
    )


if __name__ == "__main__":
    main()
