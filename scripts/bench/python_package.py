"""Times the installed Python package: rewards beside TRL's own call, a warm call's cost, and its memory.

python scripts/bench/python_package.py [rewards] [overhead] [memory] [--tokens N...] [--rounds N]

The reward model is SmolLM2-135M-Instruct with a random head, in f32 on the CPU. It needs TRL. It exits with
1 if a target is missed: 3x, 5 ms, and no growth of 2 MB.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dikast
import psutil
import torch
from checkpoints import Checkpoint
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from trl.data_utils import apply_chat_template

ROOT = Path(__file__).parents[2]
TINY = ROOT / "tests/fixtures/models/llama-reward"
GROUP, PROMPT_TOKENS, CALLS = 8, 500, 10_000
ANSWERS = [json.loads(line) for line in (ROOT / "examples/answers.jsonl").read_text().splitlines()]
WORDS = [word for row in ANSWERS if row["language"] == "en" for word in row["answer"].split()]
Chats = list[list[dict[str, str]]]
draw = random.Random(0)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def group(tokenizer: Any, tokens: int) -> tuple[Chats, Chats]:
    """A new prompt, and completions of one length, so that transformers has next to no padding."""

    def turn(role: str, length: int) -> list[dict[str, str]]:
        ids = tokenizer.encode(" ".join(draw.choices(WORDS, k=length)), add_special_tokens=False)
        return [{"role": role, "content": tokenizer.decode(ids[:length])}]

    return [turn("user", PROMPT_TOKENS)] * GROUP, [turn("assistant", tokens) for _ in range(GROUP)]


def as_trl_does(model: Any, tokenizer: Any, prompts: Chats, completions: Chats) -> list[float]:
    """The steps of `GRPOTrainer._calculate_rewards` for a reward model."""
    chats = [
        {"messages": prompt + completion} for prompt, completion in zip(prompts, completions, strict=True)
    ]
    texts = [apply_chat_template(chat, tokenizer)["text"] for chat in chats]
    inputs = tokenizer(
        text=texts, return_tensors="pt", padding=True, padding_side="right", add_special_tokens=False
    )
    with torch.inference_mode():
        return model(**inputs).logits[:, 0].tolist()


def rewards(folder: Path, lengths: list[int], rounds: int) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32).eval()
    engines: list[Callable[[Chats, Chats], Any]] = [
        dikast.RewardFunction(folder, device="cpu", dtype="f32"),
        partial(as_trl_does, model, tokenizer),
    ]
    for engine in engines:
        engine(*(part[:1] for part in group(tokenizer, 8)))
    is_met = True
    for tokens in lengths:
        times, largest = [], 0.0
        for _ in range(rounds):
            inputs = group(tokenizer, tokens)
            (own, found), (other, expected) = (timed(partial(engine, *inputs)) for engine in engines)
            times.append((own, other))
            largest = max(largest, *(abs(a - b) for a, b in zip(found, expected, strict=True)))
        ratios = sorted(other / own for own, other in times)
        own, other = (statistics.median(column) for column in zip(*times, strict=True))
        print(
            f"Completions of {tokens} tokens: {own:.2f} s against {other:.2f} s, "
            f"{statistics.median(ratios):.1f}x ({ratios[0]:.1f} to {ratios[-1]:.1f}); "
            f"rewards within {largest:.0e}",
            flush=True,
        )
        is_met &= largest < 1e-3 and statistics.median(ratios) >= 3
    return is_met


def overhead(folder: Path) -> bool:
    def measure(what: str, work: Callable[[int], object]) -> bool:
        times = sorted(1e3 * timed(partial(work, at))[0] for at in range(1000))
        print(f"{what}: {statistics.median(times):.2f} ms, and {times[989]:.2f} at the 99th percentile")
        return statistics.median(times) < 5

    tiny = dikast.Model(TINY, device="cpu", cache=folder / "cache")
    cached = dikast.RewardFunction(folder, device="cpu", cache=folder / "cache")
    inputs = group(AutoTokenizer.from_pretrained(folder), 64)
    return all(
        [
            measure(
                "One new row, with a tiny model's work and the cache", lambda at: tiny.reward("Why?", str(at))
            ),
            measure("A group that the cache answers", lambda _: cached(*inputs)),
        ]
    )


def memory() -> bool:
    reward, sizes = dikast.RewardFunction(TINY, device="cpu"), []
    for at in range(2 * CALLS + 1):
        prompt, *completions = (" ".join(draw.choices(WORDS, k=12)) for _ in range(3))
        reward([prompt] * 2, completions)
        if at % (CALLS // 2) == 0:
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    grown = ", ".join(f"{size - sizes[0]:+.1f}" for size in sizes[1:])
    print(f"Resident MB after each {CALLS // 2:,} calls with new texts, against the first call: {grown}")
    return sizes[2] - sizes[0] < 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["rewards", "overhead", "memory"])
    parser.add_argument("--tokens", type=int, nargs="+", default=[64, 256])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, base = Path(name), Checkpoint.download("HuggingFaceTB/SmolLM2-135M-Instruct").folder
        torch.manual_seed(0)
        AutoModelForSequenceClassification.from_pretrained(base, num_labels=1).save_pretrained(folder)
        AutoTokenizer.from_pretrained(base).save_pretrained(folder)
        parts: dict[str, Callable[[], bool]] = {
            "rewards": partial(rewards, folder, arguments.tokens, arguments.rounds),
            "overhead": partial(overhead, folder),
            "memory": memory,
        }
        missed = [part for part in arguments.parts if not parts[part]()]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
