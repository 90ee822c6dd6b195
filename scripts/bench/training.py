"""Times one LoRA step on 1,024 tokens beside PEFT, with each side's peak memory, and compares the losses.

python scripts/bench/training.py [--rounds N]

SmolLM2-135M in f32, with rank 16 on every projection, dropout 0.05 and AdamW. The reply, which alone
counts in the loss, is a quarter of the tokens.
"""

import argparse
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from checkpoints import Checkpoint, Tokens
from contest import HEADER, Contest, Peer, Way, hold
from native import built, json_lines, run_for_json
from speed import DECODER
from workloads import Timing, Writer

TOKENS, REPLY_TOKENS, STEPS = 1024, 256, 4
library: Any = transformers


class Peft:
    def time(self, checkpoint: Checkpoint, tokens: Tokens, first: int) -> Timing:
        """Logits are made only for the reply."""
        base = library.AutoModelForCausalLM.from_pretrained(checkpoint.folder, dtype=torch.float32)
        config = peft.LoraConfig(r=16, lora_alpha=16, lora_dropout=0.05, target_modules="all-linear")
        model = peft.get_peft_model(base, config).train()
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimiser, ids = torch.optim.AdamW(weights, 2e-4, weight_decay=0.0, fused=True), torch.tensor(tokens)
        seconds, losses = [], []
        for _ in range(STEPS):
            start = time.perf_counter()
            logits = model(
                input_ids=ids[None], use_cache=False, logits_to_keep=len(tokens) - first + 1
            ).logits
            loss: Any = torch.nn.functional.cross_entropy(logits[0, :-1], ids[first:])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            optimiser.zero_grad()
            seconds.append(time.perf_counter() - start)
            losses.append(loss.item())
        return steady(seconds, losses)


def steady(seconds: list[float], losses: list[float], peak: int | None = None) -> Timing:
    """The first step pays for allocation. Only its loss is free of each side's random numbers."""
    return Timing(statistics.median(seconds[1:]), losses[:1], peak)


def tune(binary: Path, checkpoint: Checkpoint, turns: list[dict[str, str]], *flags: str) -> Timing:
    with tempfile.TemporaryDirectory() as out:
        command = [str(binary), "tune", "lora", "-", "--model", str(checkpoint.folder), "--out", out, *flags]
        command += f"--epochs {STEPS} --validation 0 --device cpu --no-cache --json".split()
        report, peak = run_for_json(command, json_lines([{"messages": turns}]))
    return steady(report["step_seconds"], report["losses"], peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dikast", type=Path, help="a binary to time [default: build this checkout]")
    arguments = parser.parse_args()
    binary, checkpoint = arguments.dikast or built("--bin", "dikast"), Checkpoint.download(DECODER)
    writer, templates = Writer(checkpoint), library.AutoTokenizer.from_pretrained(checkpoint.folder)

    def conversation(prompt_tokens: int) -> list[dict[str, str]]:
        lengths = {"user": prompt_tokens, "assistant": REPLY_TOKENS}
        return [
            {"role": role, "content": "A" + checkpoint.spell(writer.text(n, n))}
            for role, n in lengths.items()
        ]

    def tokens(turns: list[dict[str, str]], **settings: bool) -> Tokens:
        return templates.apply_chat_template(turns, **settings)["input_ids"]

    turns = conversation(1 + TOKENS - len(tokens(conversation(1))))
    first = len(tokens(turns[:1], add_generation_prompt=True))
    engines: dict[str, list[Way]] = {
        "dikast": [partial(tune, binary, checkpoint, turns)],
        "dikast --recompute": [partial(tune, binary, checkpoint, turns, "--recompute")],
        "PEFT": [Peer("training", "Peft").way("time", checkpoint, tokens(turns), first)],
    }
    print(HEADER)
    if not hold("LoRA step", Contest(len(tokens(turns)), "tokens", engines), arguments.rounds):
        sys.exit("the losses differ")


if __name__ == "__main__":
    main()
