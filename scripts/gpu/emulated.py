"""Runs the CUDA binary on the stand-in driver of kernels/shim. See scripts/check-gpu-builds."""

import json
import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from parity import (
    FIXTURES,
    MODELS,
    PACKED,
    Dikast,
    Line,
    answers,
    check_fixtures,
    check_generation,
    check_kernels,
    letters,
    report,
)

MODEL = FIXTURES / "qwen3"
QUERIES = ["Why?", "How so?", "Why not, and why not now?"]
# Its keys are split among blocks.
LONG_QUERY = letters(540)


def choices(count: int, length: int) -> list[dict[str, object]]:
    words = random.Random(0)
    prompts = ["".join(words.choices("abcdefgh ", k=length)) for _ in range(count)]
    return [{"prompt": prompt, "choices": [" A", " B"]} for prompt in prompts]


def check_replicas_and_retry(dikast: Dikast) -> Line:
    """Emulated products do not depend on the batch, so halving and sharing must change no bit."""
    rows = choices(40, 60)
    roomy = dikast.score("choice", MODEL, rows)
    cramped = replace(dikast, device="cuda:0,1", environment={"EMULATED_MEMORY": "900000"})
    retried = cramped.score("choice", MODEL, rows)
    ran_out = any("ran out of memory" in warning for warning in retried["warnings"])
    same = retried["rows"] == roomy["rows"] and not retried["unscored"]
    return Line("short of memory", str(cramped), f"ran out: {ran_out}; same scores: {same}", ran_out and same)


def check_traffic(dikast: Dikast, model: str, query: str) -> Line:
    """Of the last decode step: what reaches the host, and what its layers do besides computing."""
    with tempfile.NamedTemporaryFile("r") as trace:
        traced = replace(dikast, environment={"EMULATED_TRACE": trace.name})
        traced.generate(FIXTURES / model, [query + end for end in "abc"], 3, "--temperature", "1")
        events = [(name.removesuffix("_bf16"), int(amount)) for name, amount in map(str.split, trace)]
    downloads = [at for at, (name, _) in enumerate(events) if name == "download"]
    step = events[downloads[-2] + 1 : downloads[-1] + 1]
    names = [name for name, _ in step]
    each = step[-1][1] // dict(step)["choose_tokens"]
    # The first layer of each kind sends the tables that all of that kind read.
    starts = [at for at, name in enumerate(names) if name in ("split_heads", "gated_delta")]
    ends = [*starts[1:], names.index("read_logits")]
    layers = [tuple(names[start:end]) for start, end in zip(starts, ends, strict=True)]
    mixers = [next(name for name in layer if name.startswith(("attend", "gated"))) for layer in layers]
    later = [layer for at, layer in enumerate(layers) if mixers[at] in mixers[:at]]
    stalls = sum(name in ("upload", "download", "copy", "wait") for layer in later for name in layer)
    result = (
        f"a step brings {each} bytes a sequence and makes {names.count('upload')} uploads; "
        f"{stalls} copies or waits in {len(later)} later layers; keys split: {'merge_parts' in names}"
    )
    passed = each < 64 and stalls == 0 and bool(later) and ("merge_parts" in names) == (len(query) > 100)
    return Line(f"traffic, {model}", str(dikast), result, passed)


def small_cards(dikast: Dikast, model: str, count: int, **shares: float) -> Dikast:
    """On `count` GPUs, with each of the driver's `shares` settings as a share of the model's file."""
    size = (FIXTURES / model / "model.safetensors").stat().st_size
    environment = {f"EMULATED_{name.upper()}": str(int(size * share)) for name, share in shares.items()}
    device = "cuda:" + ",".join(map(str, range(count)))
    return replace(
        dikast, device=device, environment=environment | {"EMULATED_CARDS": ",".join(["90"] * count)}
    )


def check_split(dikast: Dikast, model: str, cards: int, split: str, **shares: float) -> Line:
    """With a limit on `memory`, no GPU could hold all of the weights, and batches run out of it."""
    lines = "".join(json.dumps(row) + "\n" for row in choices(40, 12))
    small = small_cards(dikast, model, cards, **shares)
    arguments = ("score", "choice", "-", "--model", str(FIXTURES / model), "--no-cache")
    done = small.run(*arguments, rows=lines)
    said = done.stderr.partition(" runs with ")[2].partition("\n")[0]
    same = (
        done.returncode == 0
        and json.loads(done.stdout)["rows"] == dikast.document(*arguments, rows=lines)["rows"]
    )
    ran_out = "ran out of memory" in done.stderr
    result = f"{said or done.stderr.strip()}; ran out: {ran_out}; same scores: {same}"
    return Line(
        f"split, {model}", str(small), result, same and split in said and ran_out == ("memory" in shares)
    )


def check_split_generation(dikast: Dikast, model: str, cards: int, free: float) -> Line:
    small = small_cards(dikast, model, cards, free=free)
    found, expected = (
        answers(one.generate(FIXTURES / model, QUERIES, 20, "--temperature", "1")) for one in (small, dikast)
    )
    same = found == expected and all(found)
    return Line(f"split generation, {model}", str(small), f"same text: {same}", same)


def check_adapter(dikast: Dikast) -> Line:
    adapter = ("--adapter", str(FIXTURES.parent / "training/cohere-answers"))
    cpu, rows = Dikast(dikast.binary, "cpu", "f32"), [{"text": "A river runs through the old town."}]
    found, expected, without = (
        one.score("fluency", FIXTURES / "cohere", rows, *flags)["rows"][0]["mean_log_prob"]
        for one, flags in ((dikast, adapter), (cpu, adapter), (cpu, ()))
    )
    error, effect = abs(found - expected), abs(without - expected)
    return Line(
        "adapter", str(dikast), f"error {error:.1e}, in an effect of {effect:.1e}", error < effect / 10
    )


def check_refusal(dikast: Dikast, cards: str, hint: str) -> Line:
    done = replace(dikast, environment={"EMULATED_CARDS": cards}).run("doctor")
    refused = done.returncode == 2 and hint in done.stderr
    return Line("refusal", f"{dikast}, cards [{cards}]", done.stderr.strip(), refused)


def check_crash(dikast: Dikast, kernel: str) -> Line:
    """A crash fails all that follows it, and a probe uses other kernels than its own."""
    crashing = replace(dikast, environment={"EMULATED_CRASH": f"{kernel}_{dikast.dtype}"})
    checks = crashing.document("doctor")["devices"][0]["checks"]
    faults = [check["fault"] for check in checks if check["fault"]]
    done = crashing.run("score", "fluency", "-", "--model", str(MODEL), rows='{"text": "A river."}')
    named = [f"the kernel {kernel} crashed" in text for text in (*faults, done.stderr)]
    return Line("planted crash", str(dikast), done.stderr.strip(), named == [True, True])


def check_fallback(dikast: Dikast) -> Line:
    cardless = replace(dikast, device="auto", dtype="auto", environment={"EMULATED_CARDS": ""})
    done = cardless.run(
        "score", "fluency", "-", "--model", str(MODEL), "--no-cache", rows='{"text": "A river."}'
    )
    warned = done.returncode == 0 and "running on the CPU" in done.stderr
    return Line("no card", str(cardless), done.stderr.strip(), warned)


def main() -> int:
    bf16 = Dikast(Path(sys.argv[1]), "cuda", "bf16")
    f16 = replace(bf16, device="cuda:1", dtype="f16")
    return report(
        [
            check_kernels(bf16),
            check_kernels(f16),
            *check_fixtures(bf16, MODELS + PACKED, first_case_only=True),
            *check_fixtures(f16, MODELS + PACKED),
            check_replicas_and_retry(bf16),
            check_generation(f16, MODEL, [*QUERIES, LONG_QUERY], 70),
            *(check_generation(f16, FIXTURES / model, QUERIES, 20) for model in ("qwen3_5-moe", "gpt-oss")),
            check_traffic(bf16, "qwen3", LONG_QUERY),
            *(check_traffic(bf16, model, "Why?") for model in ("qwen3_5-moe", "gemma4-e2b")),
            check_adapter(f16),
            check_split(bf16, "gemma4-e2b", 2, "layers 2 to 6 on cuda:1", free=0.9),
            check_split(bf16, "qwen3_5", 4, "a copy with layers 1 to 2 on cuda:2", free=0.8),
            check_split(f16, "qwen3-moe", 3, "layer 3 on cuda:2", free=0.5, memory=0.7),
            check_split_generation(f16, "qwen3_5", 3, free=0.5),
            check_split_generation(bf16, "gemma4-e2b", 2, free=0.9),
            check_crash(bf16, "attend_128"),
            check_kernels(replace(bf16, environment={"EMULATED_CARDS": "120"})),
            check_fallback(bf16),
            check_refusal(bf16, "", "nvidia-smi"),
            check_refusal(f16, "90", "1 GPU"),
            check_refusal(bf16, "75", "CUDA_COMPUTE_CAP=75"),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
