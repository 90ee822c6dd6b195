"""Runs of every job, with right-to-left text and markup in every field. Each needs only tiny models."""

import json
import random
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]

MODELS = Path(__file__).resolve().parents[1] / "fixtures/models"
MARKUP = '"></title></script><!--<img src=x onerror="document.title=1"><script>document.title=1</script>'
ARABIC = "نظام عربي (2)"
SENTENCES = {
    "en": "The old mill stands by the river.",
    "ar": "تقع الطاحونة القديمة على ضفة النهر.",
    "fa": "آسیاب قدیمی کنار رودخانه است.",
    "ja": "古い水車小屋は川のそばにある。",
}
# What reading an answer into sentences would lose, after a character that takes two UTF-16 units.
LAID_OUT = '🦉 [{"a": 1}, {"b": 2}]\n\n1. **The mill was built in 1802** [1].\n- It fell in 1756 [2].\n'
MILL = {
    "full": "The mill was built in 1802 [1]. Its wheel is made of oak [1].",
    "laid out & odd?#=%": LAID_OUT,
    ARABIC: "The passages do not say how old it is.",
    MARKUP: f"It is 99 years old [7]. {MARKUP}",
}


@dataclass
class Run:
    folder: Path
    result: Row
    """What --json printed."""
    rows: list[Row]
    """The input."""

    @property
    def page(self) -> Path:
        return self.folder / "report.html"

    def file(self, name: str) -> list[Row]:
        return [json.loads(line) for line in (self.folder / name).read_text().splitlines()]


class Maker:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary.resolve(), folder

    def write(self, name: str, rows: list[Row]) -> list[Row]:
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return rows

    def command(self, line: str) -> Row:
        """`@name` is a tiny model."""
        words = [str(MODELS / word[1:]) if word.startswith("@") else word for word in line.split()]
        done = subprocess.run([self.binary, *words, "--json"], cwd=self.folder, capture_output=True)
        assert done.returncode == 0, (line, done.stderr.decode())
        return dict(json.loads(done.stdout))

    def run(self, name: str, line: str, rows: list[Row]) -> Run:
        return Run(self.folder / name, self.command(f"{line} --cache cache --out {name}"), rows)

    def mills(self) -> list[Row]:
        passages = [
            {"id": "1", "text": "🦉 Owls live here. The mill was built in 1802. Its wheel is made of oak."},
            {"id": "2", "text": f"Owls hunt at night. {MARKUP}"},
        ]
        rows = [
            {
                "query_id": f"{query:02}{MARKUP}",
                "language": "en",
                "messages": [
                    {"role": "system", "content": f"Be brief. {MARKUP}"},
                    {"role": "user", "content": f"How old is mill number {query}?"},
                ],
                "system": system,
                "answer": answer,
                "reference": "It was built in 1802.",
                "passages": passages,
                "topic": ["dates", MARKUP][query % 2],
            }
            for query in range(24)
            for system, answer in MILL.items()
        ]
        return self.write("mills.jsonl", rows)

    def evidence(self, name: str = "evidence", flags: str = "") -> Run:
        models = "--nli-model @deberta-v3 --reranker-model @bert --features text,answer_relevance"
        return self.run(name, f"arena mills.jsonl --judge evidence {models} --by topic {flags}", self.mills())

    def judged(self) -> Run:
        """By a judge that guesses, with a criterion, a second judge and an earlier run."""
        (self.folder / "criteria.toml").write_text('[criteria.brief]\nquestion = "Is it brief?"\n')
        rows = self.mills()
        self.run("earlier", "arena mills.jsonl --judge longest --features none", rows)
        more = "--criteria criteria.toml --second-judge longest --second-share 0.5 --since earlier"
        return self.run("judged", f"arena mills.jsonl --judge @llama --features length {more}", rows)

    def many(self) -> Run:
        """Sixty systems in four languages, of which one is predicted."""
        rng = random.Random(0)
        names = [f"system-{n:02}" for n in range(58)] + [ARABIC, MARKUP]
        rows = [
            {
                "query_id": f"{query:02}{MARKUP}",
                "language": language,
                "query": sentence + MARKUP,
                "system": name,
                "answer": f"{sentence} " * (1 + rank // 5 + rng.randrange(5)) + MARKUP,
            }
            for query, (language, sentence) in enumerate(list(SENTENCES.items()) * 8)
            for rank, name in enumerate(names)
        ]
        flags = "--judge longest --features length,distinct_ratio --predict system-07 --bootstrap 100"
        return self.run("many", f"arena many.jsonl {flags}", self.write("many.jsonl", rows))

    def recorded(self) -> Run:
        """Two groups that never met, of which one splits evenly."""
        first, second, third, fourth = MILL
        votes = [
            {"query_id": f"{query:02}{MARKUP}", "model_a": a, "model_b": b, "winner": winner, "judge": "owl"}
            for query in range(24)
            for a, b, winner in [(first, second, "ab"[query % 2]), (third, fourth, "aab"[query % 3])]
        ]
        self.write("votes.jsonl", votes)
        return self.run("recorded", "arena mills.jsonl --verdicts votes.jsonl --features none", self.mills())

    def sliced(self) -> Run:
        """The longer answer wins, and that is another system's on one topic."""
        rows = [
            {"query_id": query, "query": "Why?", "topic": topic, "system": system, "answer": "So. " * length}
            for query, topic in enumerate([MARKUP, "rent", "rent"] * 40)
            for system, length in zip(["one", ARABIC], [1, 2] if topic == MARKUP else [2, 1], strict=True)
        ]
        line = "arena sliced.jsonl --judge longest --features none --probes 0 --by topic"
        return self.run("sliced", line, self.write("sliced.jsonl", rows))

    def grades(self, name: str = "grades", flags: str = "") -> Run:
        line = f"grade mills.jsonl --nli-model @deberta-v3 --only faithfulness,abstention --by topic {flags}"
        rows = self.write("mills.jsonl", [row | {"answerable": True} for row in self.mills()])
        return self.run(name, line, rows)

    def claims(self, name: str = "claims", flags: str = "") -> Run:
        line = f"claims --predictions mills.jsonl --verifier @deberta-v3 --threshold 1 {flags}"
        return self.run(name, line, self.mills())

    def labelled_claims(self) -> Run:
        """In MiRAGE's layout. One sentence has a supported claim and an unsupported one."""
        article = {
            "prediction": f"It fell. It rose, {MARKUP} and sank.",
            "sentences": ["It fell.", f"It rose, {MARKUP} and sank."],
            "claims": [["Fell"], ["Rose", "Sank"]],
            "citations": [["v1.mp4"], []],
        }
        facts = {"Fell down": {"supporting_videos": ["v1"]}}
        reference = {"article": "It fell and rose.", "videos": ["v1"], "claims_to_supporting_videos": facts}
        self.write("writer.json", [{"known": article, "unlabelled": article}])
        self.write("references.json", [{"known": reference, "unlabelled": reference}])
        labels = [
            {"topic": "known", "claim": it, "supported": it != "Sank"} for it in ("Fell", "Rose", "Sank")
        ]
        labels += [
            {
                "topic": "known",
                "claim": "Fell down",
                "evidence": "prediction",
                "system": "writer",
                "supported": True,
            }
        ]
        self.write("checks.jsonl", labels)
        line = "claims --predictions writer.json --references references.json --labels checks.jsonl"
        return self.run(
            "labelled", f"{line} --unlabelled unsupported --metrics info", [article, reference, *labels]
        )

    def audit(self, name: str = "audit", flags: str = "") -> Run:
        rows = [
            {
                "id": f"{at}{MARKUP}",
                "language": language,
                "subset": ["easy", MARKUP][at % 2],
                "size": at // 5,
                "prompt": f"{sentence} {at}",
                "chosen": f"{LAID_OUT} {at}",
                "rejected": MARKUP + sentence * (at % 3),
            }
            for language, sentence in SENTENCES.items()
            for at in range(10)
        ]
        line = f"audit pairs.jsonl --model @llama --model @llama-reward --by size {flags}"
        return self.run(name, line, self.write("pairs.jsonl", rows))

    def overconfident(self) -> Run:
        rows = [{"id": at, "chosen": 5 if at % 3 else -5, "rejected": 0} for at in range(90)]
        return self.run("sure", "audit --scores sure.jsonl", self.write("sure.jsonl", rows))


def strings(value: Any) -> Iterator[str]:
    """Every text within a JSON value, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from strings(item)
