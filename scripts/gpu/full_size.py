"""Checks on random checkpoints with real models' heads, widths and vocabularies. On the CPU, they are
rehearsed with tiny widths."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from checkpoints import SHAPES, Checkpoint, Shape, Tokens
from parity import TOLERANCES, Dikast, Line, attempt, check_generation, errors
from workloads import Writer

SLIDING, FULL = "sliding_attention", "full_attention"
WINDOW = {"sliding_window": 1024, "layer_types": [SLIDING, FULL]}
EXPERTS = {"num_experts": 16, "moe_intermediate_size": 768}
GEMMA_4 = {**WINDOW, "hidden_size_per_layer_input": 0, "global_head_dim": 512}
# Two layers of each.
FAMILIES = {
    "Qwen3": replace(SHAPES["8B"], layers=2),
    "Qwen3 with experts": Shape(2048, 6144, 2, 32, 4, family="qwen3_moe", settings=EXPERTS),
    "Qwen3.5": replace(SHAPES["hybrid-9B"], layers=2, settings={"layer_types": ["linear_attention", FULL]}),
    "Gemma 2": Shape(2304, 9216, 2, 8, 4, 256, 256_000, "gemma2", WINDOW),
    "Gemma 4": Shape(2560, 10_240, 2, 8, 2, 256, 262_144, "gemma4_text", GEMMA_4),
    "gpt-oss": Shape(2880, 2880, 2, 64, 8, 64, 201_088, "gpt_oss", {"num_local_experts": 8}),
    "Phi-3": Shape(3072, 8192, 2, 32, 32, 96, 32_064, "phi3", {"pad_token_id": None}),
}
# Beside a context and the weights of two Qwen3 layers, this holds neither a whole batch nor all the keys.
LEFT_FREE = 3.6e9


def torch_device(dikast: Dikast) -> str:
    return "mps" if dikast.device == "metal" else dikast.device


def writer_for(dikast: Dikast, scratch: Path, name: str, shape: Shape) -> Writer:
    """The checkpoint is made by the first step that needs it. Its replies never end early."""
    folder, device = scratch / name, torch_device(dikast)
    if device == "cpu":
        shape = replace(shape, width=64, inner_width=96, heads=2, key_heads=1, vocabulary=512)
        few_heads = {
            key: 2 for key in ("linear_num_key_heads", "linear_num_value_heads") if "3_5" in shape.family
        }
        shape = replace(shape, layers=min(shape.layers, 4), settings=shape.settings | few_heads)
    if not (folder / "chat_template.jinja").exists():
        shape.save_random(folder, torch.float32 if device == "cpu" else torch.bfloat16, device)
        if device != "cpu":
            torch.get_device_module(device).empty_cache()
        for file in (folder / "config.json", folder / "generation_config.json"):
            file.write_text(json.dumps(json.loads(file.read_text()) | {"eos_token_id": None}))
        (folder / "chat_template.jinja").write_text("{% for it in messages %} {{ it.content }} 1{% endfor %}")
    return Writer(Checkpoint(folder), shrink=10 if device == "cpu" else 1)


def choose(dikast: Dikast, checkpoint: Checkpoint, prompts: list[Tokens]) -> tuple[list[float], Any]:
    """After each prompt, one token's logit less another's; and the whole document."""
    choices = [checkpoint.spell([token]) for token in list(checkpoint.words)[:2]]
    rows = [{"prompt": checkpoint.spell(prompt), "choices": choices} for prompt in prompts]
    document = dikast.score("choice", checkpoint.folder, rows)
    return [math.log(a / b) for a, b in (row["probabilities"] for row in document["rows"])], document


def check_shape(ways: list[Dikast], scratch: Path, family: str) -> Line:
    writer = writer_for(ways[0], scratch, family, FAMILIES[family])
    checkpoint, prefix = writer.checkpoint, writer.text(1500, 1500)
    prompts = [prefix[: len(prefix) * at // 8] + writer.text(1, 300) for at in range(9)]

    def numbers(dikast: Dikast) -> list[float]:
        texts = [{"text": checkpoint.spell(prompt)} for prompt in (prompts[0][:5] * 2, prompts[-1])]
        fluency = dikast.score("fluency", checkpoint.folder, texts)["rows"]
        return choose(dikast, checkpoint, prompts)[0] + [row["mean_log_prob"] for row in fluency]

    worst, limit = max(errors(numbers(ways[0]), numbers(ways[-1]))), TOLERANCES[ways[0].dtype]
    return Line(f"{family} at full width", str(ways[0]), f"error {worst:.1e} of {limit:.1e}", worst <= limit)


def shapes(ways: list[Dikast], scratch: Path) -> Iterator[Line]:
    for family in FAMILIES:
        yield attempt(family, ways[0], partial(check_shape, ways, scratch, family))
    writer = writer_for(ways[0], scratch, "Qwen3", FAMILIES["Qwen3"])
    prefix = writer.text(1100, 1100)
    queries = [writer.checkpoint.spell(prefix + writer.text(1, 100)) for _ in range(16)]
    check = partial(check_generation, ways[1], writer.checkpoint.folder, queries, 4)
    yield attempt("generation at full width", ways[1], check)


def memory(ways: list[Dikast], scratch: Path) -> Iterator[Line]:
    """PyTorch takes the GPU's memory, and dikast is told that it is free. Other devices, whose memory
    is the host's, are told that little is."""
    dikast, is_cuda = ways[0], ways[0].device.startswith("cuda")
    writer = writer_for(dikast, scratch, "Qwen3", FAMILIES["Qwen3"])
    checkpoint, prompts = writer.checkpoint, writer.prompts(200 if is_cuda else 12, 2000, 2000).prompts
    weights = sum(file.stat().st_size for file in checkpoint.folder.glob("*.safetensors"))
    cramped = replace(dikast, environment={"DIKAST_FREE_GB": str(80 if is_cuda else 1.5 * weights / 1e9)})
    expected, taken = choose(dikast, checkpoint, prompts)[0], []
    if is_cuda:
        size = torch.cuda.mem_get_info(dikast.device)[0] - int(LEFT_FREE)
        taken.append(torch.empty(size, dtype=torch.uint8, device=dikast.device))

    def outcome(work: str, document: Any, result: str, passed: bool) -> Line:
        ran_out = any("ran out of memory" in warning for warning in document["warnings"])
        result = f"ran out: {ran_out}; {result}"
        return Line(f"{work}, short of memory", str(dikast), result, passed and ran_out == is_cuda)

    def score() -> Line:
        found, document = choose(cramped, checkpoint, prompts)
        worst = max(errors(found, expected))
        return outcome("scoring", document, f"moved by {worst:.1e}", worst <= TOLERANCES[dikast.dtype])

    def generate() -> Line:
        document = cramped.generate(checkpoint.folder, list(map(checkpoint.spell, prompts)), 70)
        whole = sum(len(row["answer"].split()) == 70 for row in document["rows"])
        return outcome("generation", document, f"{whole} whole replies", whole == len(prompts))

    yield attempt("scoring, short of memory", dikast, score)
    yield attempt("generation, short of memory", dikast, generate)


def batches(ways: list[Dikast], scratch: Path) -> Iterator[Line]:
    """The same batches must give the same bits, or blocks race. Other batches may round otherwise."""
    dikast, writer = ways[0], writer_for(ways[0], scratch, "0.6B", SHAPES["0.6B"])
    checkpoint, prompts = writer.checkpoint, writer.prompts(64, 100, 1000).prompts
    together, again = (choose(dikast, checkpoint, prompts)[0] for _ in range(2))
    yield Line("0.6B run twice", str(dikast), f"same bits: {together == again}", together == again)
    apart = [
        margin
        for part in ([0], [1], range(2, 32))
        for margin in choose(dikast, checkpoint, [prompts[at] for at in part])[0]
    ]
    moves = sorted(abs(a - b) for a, b in zip(together, apart, strict=False))
    result = f"a logit margin moves by {moves[len(moves) // 2]:.1e} at the median, {moves[-1]:.1e} at most"
    yield Line("0.6B in other batches", str(dikast), result, moves[-1] <= TOLERANCES[dikast.dtype])
