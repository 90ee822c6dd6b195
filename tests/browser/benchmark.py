"""The size of a large arena's page, and how soon its filters answer.

    python3 tests/browser/benchmark.py target/release/dikast

The run has 20 systems and 2,000 queries, with five passages a query. It fails if the page reaches
25 MB, or a filter takes 200 ms from its event to the finished layout.
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

from browser import Browser
from runs import Maker, Row

FILTERS = [
    ("text", "no such text"),
    ("text", "word7 word8"),
    ("text", ""),
    ("outcome", "lost"),
    ("slice", "topic = 3"),
    ("slice", ""),
    ("order", "highest=length"),
    ("system", "system-03"),
    ("rival", "system-04"),
    ("outcome", ""),
]
# Asking for a height makes the browser lay the page out.
TIMED = """(field, value) => {
    const start = performance.now();
    field.value = value;
    field.dispatchEvent(new Event('input', {bubbles: true}));
    document.body.offsetHeight;
    return performance.now() - start;
}"""


def answers() -> list[Row]:
    rng, rows = random.Random(0), []

    def prose(sentences: int) -> str:
        return " ".join(
            " ".join(f"word{rng.randrange(5000)}" for _ in range(12)) + "." for _ in range(sentences)
        )

    for query in range(2000):
        shared = {
            "query_id": query,
            "query": prose(1),
            "topic": query % 8,
            "passages": [prose(6) for _ in range(5)],
        }
        for system in range(20):
            rows.append(
                shared | {"system": f"system-{system:02}", "answer": prose(rng.randint(2, 8)) + " [1]"}
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        maker, browser = Maker(args.binary, Path(folder)), Browser(Path(folder) / "profile")
        maker.write("a.jsonl", answers())
        try:
            for pairs in ("sparse", "all"):
                line = f"arena a.jsonl --judge longest --features text --by topic --pairs {pairs}"
                run = maker.run(pairs, line, [])
                started = time.perf_counter()
                browser.open(run.page, "#queries")
                opening, size, times = time.perf_counter() - started, run.page.stat().st_size / 1e6, []
                for name, value in FILTERS:
                    field = f"document.querySelector('#filters [name={name}]')"
                    times.append(browser.value(f"({TIMED})({field}, {json.dumps(value)})"))
                    assert browser.value(f"{field}.value") == value, value
                print(f"{run.result['verdicts']} verdicts: {size:.1f} MB, opens in {opening:.1f} s")
                print(*(f"{it:.0f} ms," for it in times), *browser.texts("#queries > .note"))
                assert size < 25 and max(times) < 200
        finally:
            browser.close()


if __name__ == "__main__":
    main()
