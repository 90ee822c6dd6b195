"""Runs the CUDA binary on the stand-in driver of kernels/shim. See scripts/check-gpu-builds."""

import json
import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from parity import FIXTURES, Dikast, Line, check_fixtures, check_kernels, report

MODEL = FIXTURES / "qwen3"
TO_JUDGE = [{"query": "Why?", "answer_a": "Yes.", "answer_b": "No."}]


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


def check_generation(dikast: Dikast, model: str) -> Line:
    """The store of keys grows, and spans are one row long. Random weights reach no verdict."""
    arguments = ("--reasoning", "--max-new-tokens", "70", "--max-unscored", "1")
    found, expected = (
        one.score("judge", FIXTURES / model, TO_JUDGE, *arguments)
        for one in (dikast, Dikast(dikast.binary, "cpu", "f32"))
    )
    same = found["rows"] == expected["rows"] and found["work"] == expected["work"]
    return Line(
        f"generation, {model}",
        str(dikast),
        f"{found['work']['tokens']} tokens; ends as on the CPU: {same}",
        same,
    )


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
    small, texts = small_cards(dikast, model, cards, free=free), []
    with tempfile.TemporaryDirectory() as scratch:
        queries = Path(scratch) / "queries.jsonl"
        rows = [
            {"query_id": query, "query": query, "passages": ["A river."]} for query in ("Why?", "How so?")
        ]
        queries.write_text("".join(json.dumps(row) + "\n" for row in rows))
        for number, one in enumerate((small, dikast)):
            out = Path(scratch) / f"{number}.jsonl"
            flags = (
                "--model",
                str(FIXTURES / model),
                "--no-cache",
                "--max-new-tokens",
                "20",
                "--temperature",
                "1",
                "--out",
                str(out),
            )
            one.document("generate", "answers", str(queries), *flags)
            texts.append([json.loads(line)["answer"] for line in out.read_text().splitlines()])
    same = texts[0] == texts[1] and len(texts[0]) == len(rows) and all(texts[0])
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
            check_fixtures(bf16, first_case_only=True),
            check_fixtures(f16),
            check_replicas_and_retry(bf16),
            *(check_generation(f16, model) for model in ("qwen3", "qwen3_5-moe", "gemma4-e2b")),
            check_adapter(f16),
            check_split(bf16, "gemma4-e2b", 2, "layers 2 to 6 on cuda:1", free=0.9),
            check_split(bf16, "qwen3_5", 4, "a copy with layers 1 to 2 on cuda:2", free=0.8),
            check_split(f16, "qwen3-moe", 3, "layer 3 on cuda:2", free=0.5, memory=0.7),
            check_split_generation(f16, "qwen3_5", 3, free=0.5),
            check_split_generation(bf16, "gemma4-e2b", 2, free=0.9),
            check_fallback(bf16),
            check_refusal(bf16, "", "nvidia-smi"),
            check_refusal(f16, "90", "1 GPU"),
            check_refusal(bf16, "75", "CUDA_COMPUTE_CAP=75"),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
