"""Seeded random inputs of any size. Each function writes one file or folder, and gives its name."""

import itertools
import json
import math
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

# The first letter of each language's script, and how many follow it.
LETTERS = {
    **dict.fromkeys(["en", "de", "es", "fi", "fr", "id", "sw", "yo"], ("a", 26)),
    **dict.fromkeys(["ar", "fa"], ("\u0628", 18)),
    "bn": ("\u0995", 20),
    "hi": ("\u0915", 20),
    "ja": ("\u3042", 80),
    "ko": ("\uac00", 500),
    "ru": ("\u0430", 32),
    "te": ("\u0c15", 20),
    "th": ("\u0e01", 40),
    "zh": ("\u4e00", 2000),
}

# As in real text, the nth commonest word is drawn in proportion to 1/n.
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, 3001)))


class Writer:
    """Sentences of 12 random words in a language's script."""

    def __init__(self, language: str = "en") -> None:
        self.lot = random.Random(language)
        first, count = LETTERS[language]
        letters = [chr(ord(first) + at) for at in range(count)]
        longest, self.space = (2, "") if language in ("ja", "zh") else (8, " ")
        self.words = ["".join(self.lot.choices(letters, k=self.lot.randint(2, longest))) for _ in ZIPF]

    def text(self, words: int, end: str = ".") -> str:
        lengths = (min(12, words - start) for start in range(0, words, 12))
        return " ".join(
            self.space.join(self.lot.choices(self.words, cum_weights=ZIPF, k=k)).capitalize() + end
            for k in lengths
        )


def save(name: str, rows: Iterable[dict[str, Any]]) -> str:
    with Path(name).open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return name


def answers(
    systems: int = 10, queries: int = 20, words: int = 30, passages: int = 3, languages: int = 1
) -> str:
    """`queries` are for each language. Every sentence of an answer cites a passage."""

    def rows(language: str) -> Iterator[dict[str, Any]]:
        writer = Writer(language)
        for query in range(queries):
            given = [{"id": f"d{at}", "text": writer.text(48), "relevant": at != 1} for at in range(passages)]
            shared = {"query_id": query, "language": language, "query": writer.text(8), "passages": given}
            shared["reference"] = writer.text(words)
            for system in range(systems):
                length = writer.lot.randint(words * 2 // 3, words * 4 // 3) + system % 10
                text = writer.text(length, f" [d{writer.lot.randrange(passages)}].")
                yield shared | {"system": f"s{system}", "answer": text}

    return save("answers.jsonl", (row for language in list(LETTERS)[:languages] for row in rows(language)))


def verdicts(systems: int, queries: int, per_query: int, files: int = 1) -> str:
    lot = random.Random(0)
    strengths = [lot.gauss(0, 1) for _ in range(systems)]
    Path("verdicts").mkdir()
    for part in range(files):
        with Path(f"verdicts/{part}.csv").open("w") as file:
            print("query_id,model_a,model_b,winner", file=file)
            for query in range(part, queries, files):
                for _ in range(per_query):
                    a, b = lot.sample(range(systems), 2)
                    wins = lot.random() < 1 / (1 + math.exp(strengths[b] - strengths[a]))
                    print(f"q{query},s{a},s{b},{'a' if wins else 'b'}", file=file)
    return "verdicts"


def premises(rows: int, words: int = 2) -> str:
    """They recur after a thousand, so that the cache and not the model answers most."""
    writer = Writer()
    texts = [writer.text(words) for _ in range(min(rows, 1000))]
    return save(
        "rows.jsonl", ({"id": at, "premise": texts[at % 1000], "hypothesis": "Yes"} for at in range(rows))
    )


def preferences(rows: int) -> str:
    text = Writer().text
    pairs = ({"id": at, "prompt": text(6), "chosen": text(8), "rejected": text(6)} for at in range(rows))
    return save("preferences.jsonl", pairs)


def rewards(rows: int) -> str:
    lot = random.Random(0)
    scored = (
        {"id": at, "subset": f"t{at % 10}", "chosen": lot.gauss(1, 1), "rejected": lot.gauss(0, 1)}
        for at in range(rows)
    )
    return save("rewards.jsonl", scored)


def scores(name: str, systems: int, topics: int) -> str:
    lot = random.Random(name)
    places = ((system, topic) for system in range(systems) for topic in range(topics))
    return save(
        name, ({"system": f"s{s}", "topic": f"t{t}", "score": lot.gauss(s / systems, 1)} for s, t in places)
    )


def table(systems: int, features: int) -> str:
    lot = random.Random(0)
    rows = ({f"f{at}": lot.random() for at in range(features)} for _ in range(systems))
    named = (row | {"system": f"s{at}", "target": row["f0"] + lot.random()} for at, row in enumerate(rows))
    return save("table.jsonl", named)
