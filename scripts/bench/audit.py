"""Times `dikast audit` beside transformers on preference pairs, or measures how its memory grows.

python scripts/bench/audit.py speed PAIRS.jsonl [--rows N] [--rounds N]
python scripts/bench/audit.py memory PAIRS.jsonl
"""

import argparse
import json
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from checkpoints import Checkpoint
from contest import HEADER, Contest, Way, hold
from native import built, json_lines, run_for_json
from speed import DECODER
from transformers_peer import Transformers, in_sorted_batches, timed
from workloads import Timing

Row = dict[str, Any]
SIDES = ("chosen", "rejected")


def save_with_tokenizer(model: Any, folder: Path) -> Checkpoint:
    """With SmolLM2's tokenizer and chat template."""
    model.config.pad_token_id = 0
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_bytes((Checkpoint.download(DECODER).folder / name).read_bytes())
    return Checkpoint(folder)


def audit(binary: Path, model: Checkpoint, rows: list[Row]) -> Timing:
    """The whole command: reading, loading, tokenising, statistics and the report."""
    with tempfile.TemporaryDirectory() as out:
        command = [str(binary), "audit", "-", "--model", str(model.folder), "--device", "cpu", "--no-cache"]
        text, start = json_lines(rows), time.perf_counter()
        _, peak = run_for_json([*command, "--json", "--out", out], text)
        seconds = time.perf_counter() - start
        scored = sorted(map(json.loads, (Path(out) / "scores.jsonl").open()), key=lambda row: int(row["id"]))
    return Timing(seconds, [row[side] for row in scored for side in SIDES], peak)


def speed(binary: Path, rows: list[Row], folder: Path, rounds: int) -> bool:
    library: Any = transformers
    body = Checkpoint.download(DECODER).folder
    torch.manual_seed(0)
    classifier = library.AutoModelForSequenceClassification.from_pretrained(
        body, num_labels=1, dtype=torch.float32
    )
    model = save_with_tokenizer(classifier, folder)
    peer, templates = Transformers(model), library.AutoTokenizer.from_pretrained(body)

    def tokens(prompt: str, response: str) -> list[int]:
        turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]
        text = templates.apply_chat_template(turns, tokenize=False)
        return model.tokenizer.encode(text, add_special_tokens=False).ids

    inputs = [tokens(row["prompt"], row[side]) for row in rows for side in SIDES]

    def in_batches(size: int) -> Timing:
        def read(batch: list[int]) -> torch.Tensor:
            return peer.model(
                input_ids=peer.padded([inputs[index] for index in batch]), use_cache=False
            ).logits[:, 0]

        return timed(lambda: in_sorted_batches(list(map(len, inputs)), size, read))

    engines: dict[str, list[Way]] = {
        "dikast": [partial(audit, binary, model, rows)],
        "transformers": [partial(in_batches, size) for size in (1, 2, 4, 8)],
    }
    print(HEADER)
    return hold("preferences", Contest(len(rows), "pairs", engines), rounds)


def almost_no_weights() -> Any:
    library: Any = transformers
    return library.LlamaConfig(
        vocab_size=49_152,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=8192,
        num_labels=1,
    )


def memory(binary: Path, rows: list[Row], folder: Path) -> None:
    """With a tiny model, so that the rows' own memory shows."""
    library: Any = transformers
    model = save_with_tokenizer(library.LlamaForSequenceClassification(almost_no_weights()), folder)
    for count in (3000, 66_000):
        many = [
            rows[index % len(rows)] | {"id": index % 3000, "language": f"l{index // 3000}"}
            for index in range(count)
        ]
        distinct = [row | {"prompt": f"{index}. {row['prompt']}"} for index, row in enumerate(many)]
        timing = audit(binary, model, distinct)
        print(f"{count:,} rows: {(timing.peak_bytes or 0) / 1e6:.0f} MB at the peak, {timing.seconds:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["speed", "memory"])
    parser.add_argument("pairs", type=Path, help="JSON Lines with prompt, chosen and rejected")
    parser.add_argument("--rows", type=int, default=24, help="the size of the random sample that is timed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dikast", type=Path, help="a binary to time [default: build this checkout]")
    arguments = parser.parse_args()
    binary = arguments.dikast or built("--bin", "dikast")
    rows = [json.loads(line) for line in arguments.pairs.open()]
    rows = [{"id": index} | {key: row[key] for key in ("prompt", *SIDES)} for index, row in enumerate(rows)]
    with tempfile.TemporaryDirectory() as folder:
        if arguments.measure == "memory":
            return memory(binary, rows, Path(folder))
        sample = sorted(random.Random(0).sample(rows, arguments.rows), key=lambda row: row["id"])
        if not speed(binary, sample, Path(folder), arguments.rounds):
            sys.exit("the outputs differ")


if __name__ == "__main__":
    main()
