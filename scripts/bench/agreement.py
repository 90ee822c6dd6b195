"""How far a language model agrees with people: in `grade`, and as an arena's second judge.

Usage: DIKAST_DATA=DIR python scripts/bench/agreement.py DIKAST MODEL [FLAG...]
The flags, such as `--dtype int8`, go to both commands.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]
# Longer inputs, in characters, are left out so that a CPU is enough.
LONGEST_PASSAGES, LONGEST_PAIR = 4000, 1500


def memerag(data: Path) -> tuple[Rows, Rows]:
    """English answers. One is faithful if people found every sentence supported."""
    answers: Rows = []
    labels: Rows = []
    for line in (data / "memerag/en.jsonl").read_text().splitlines():
        row = json.loads(line)
        if sum(len(passage["text"]) for passage in row["context"]) > LONGEST_PASSAGES:
            continue
        key = {"query_id": row["query_id"], "system": "memerag"}
        text = " ".join(sentence["sentence"] for sentence in row["answer"])
        answers.append({**key, "query": row["query"], "answer": text, "passages": row["context"]})
        found = {sentence["factuality"] for sentence in row["answer"]}
        if "Not Supported" in found or found == {"Supported"}:
            labels.append({**key, "faithfulness": found == {"Supported"}})
    return answers, labels


def llmbar(data: Path) -> tuple[Rows, Rows]:
    """The short pairs that are not adversarial, with each side as a system."""
    answers: Rows = []
    labels: Rows = []
    sides = ["output_1", "output_2"]
    for subset in ["llmbar-natural", "mt-bench-human"]:
        for at, row in enumerate(json.loads((data / f"llmbar/native/{subset}.json").read_text())):
            if sum(len(row[field]) for field in ["input", *sides]) <= LONGEST_PAIR:
                key = {"query_id": f"{subset}-{at}", "query": row["input"]}
                answers += [{**key, "system": side, "answer": row[side]} for side in sides]
                winner = "model_a" if row["label"] == 1 else "model_b"
                labels.append({**key, "model_a": sides[0], "model_b": sides[1], "winner": winner})
    return answers, labels


def run(command: list[str], answers: Rows, labels: Rows) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{name}.jsonl" for name in ["answers", "labels"]]
        for path, rows in zip(paths, [answers, labels], strict=True):
            Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
        files = [paths[0], "--labels", paths[1], "--out", f"{folder}/run"]
        results: dict[str, Any] = json.loads(
            subprocess.check_output([*command, *files, "--probes", "4", "--json"])
        )
        return results


def main() -> None:
    dikast, model, *flags = sys.argv[1:]
    data = Path(os.environ["DIKAST_DATA"])
    grade = [dikast, "grade", "--judge", model, "--only", "faithfulness,relevance"]
    grades = run([*grade, *flags], *memerag(data))
    print(json.dumps({key: grades[key] for key in ["systems", "corrected", "criteria", "work"]}))
    arena = [dikast, "arena", "--judge", "longest", "--features", "none", "--second-judge", model]
    board = run([*arena, "--second-share", "0.8", *flags], *llmbar(data))
    print(json.dumps({key: board[key] for key in ["systems", "second_judge", "corrected", "work"]}))


if __name__ == "__main__":
    main()
