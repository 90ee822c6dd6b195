"""Drives every kind of page in headless Chromium, as a reader would.

    python3 tests/browser/check_report.py target/release/dikast PATH/TO/axe.min.js [--screenshots DIR]

Each page is held against the JSON and the input of its run. It must make no request, raise no error,
show markup as text, and have no serious fault of accessibility.
"""

import argparse
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from browser import Browser
from runs import ARABIC, LAID_OUT, MARKUP, MILL, Maker, Row, Run, strings

PHONE, DESKTOP = 390, 1280


def view(**filters: str) -> str:
    return f"#queries?{urlencode(filters)}"


def go(browser: Browser, **filters: str) -> None:
    browser.value(f"location.hash = {json.dumps(view(**filters))}")
    browser.settle()


def counts(browser: Browser) -> list[int]:
    """The queries that match, all the queries and, where verdicts match, those."""
    return [int(number) for number in re.findall(r"\d+", browser.text("#count"))]


def rows_of(browser: Browser, selector: str, at: int = 0) -> list[list[str]]:
    """The cells of a table, head first."""
    table = f"document.querySelectorAll({json.dumps(selector)})[{at}]"
    return list(browser.value(f"[...{table}.rows].map(row => [...row.cells].map(it => it.textContent))"))


def with_interval(mean: Row, decimals: int) -> str:
    return "{mean:.{0}f} ({low:.{0}f} to {high:.{0}f})".format(decimals, **mean)


def signed(value: float) -> str:
    return f"{round(value, 2) + 0:+.2f}"


def numbers(value: Any) -> list[float]:
    if isinstance(value, dict | list):
        return [it for item in (value.values() if isinstance(value, dict) else value) for it in numbers(item)]
    return [value] if isinstance(value, int | float) else []


def check_safe(browser: Browser, page: Path) -> None:
    requests = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert requests - {"data:,"} <= {page.resolve().as_uri()}, requests
    errors = browser.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
    assert not errors, errors
    assert browser.texts("script, img, iframe, [onerror]", "type") == ["application/json", "module"]
    assert " · dikast " in browser.value("document.title")


def check_accessible(browser: Browser, axe: str, pictures: Path | None, within: str = "body") -> None:
    if not browser.value("'axe' in window"):
        browser.call("Runtime.evaluate", expression=axe)
    backgrounds = set()
    for width, scheme in [(PHONE, "dark"), (DESKTOP, "light")]:
        browser.resize(width)
        browser.prefer(scheme)
        assert browser.value("document.documentElement.scrollWidth <= innerWidth"), f"wider than {width}"
        found = browser.value(
            f"axe.run('{within}', {{resultTypes: ['violations']}}).then(it => it.violations)"
        )
        serious = [
            (it["id"], it["nodes"][0]["html"]) for it in found if it["impact"] in ("serious", "critical")
        ]
        assert not serious, serious
        backgrounds.add(browser.value("getComputedStyle(document.body).backgroundColor"))
        if pictures:
            browser.picture(pictures.with_name(f"{pictures.name}-{scheme}.png"), within)
    assert len(backgrounds) == 2, "dark mode changes nothing"


def check_quotes(browser: Browser, run: Run) -> None:
    given = set(strings(run.rows))
    for text in browser.texts("#shown .written:is(.answer, .query, .passage, .reference, .claim)"):
        is_made_of_claims = all(line.rstrip(".") in " ".join(given) for line in text.split("\n"))
        assert text in given or ("calibrated" in run.result and is_made_of_claims), text
    for text in browser.texts("#shown .written.sentence, #shown mark"):
        assert any(text in whole for whole in given), text


def check_any_report(browser: Browser, run: Run, axe: str, pictures: Path | None) -> None:
    browser.call("Emulation.setScriptExecutionDisabled", value=True)
    browser.open(run.page)
    assert browser.text("h1") == run.result.get("conclusion", browser.text("h1"))
    assert browser.texts("section", "id")[-1] == "methods" and "We used dikast" in browser.text("#methods")
    for caveat in run.result["caveats"] if "benchmark" not in run.result else []:
        assert caveat["message"] in browser.value("document.querySelector('header').innerText"), caveat
    pages = len(re.findall(rb"/Type\s*/Page\b", browser.printed()))
    assert 0 < pages <= (4 if len(run.result.get("systems", [])) < 20 else 12), f"{pages} printed pages"
    browser.call("Emulation.setScriptExecutionDisabled", value=False)

    browser.open(run.page)
    # Head to head and the losses are worked out from the JSON, and have checks of their own.
    known = {
        f"{abs(scale * it):.{decimals}f}"
        for it in numbers(run.result)
        for scale in (1, 100)
        for decimals in range(4)
    }
    cells = browser.texts("section:not(#queries, #provenance, #head-to-head, #why) td:not(.plot)")
    for cell in cells:
        for figure in re.findall(r"(?<![\w.])\d+\.\d+", cell):
            assert figure in known or cell.startswith("<"), (figure, cell)
    links = sorted(set(browser.texts("main td a", "hash")))
    assert links
    for link in links[:: 1 + len(links) // 60]:
        browser.value(f"location.hash = {json.dumps(link)}")
        browser.settle()
        assert counts(browser)[0] > 0 or "outcome=" in link, link
        assert -1 not in browser.texts("#filters select", "selectedIndex") or "outcome=" in link, link

    browser.resize(PHONE)
    first = browser.texts("main td a", "getBoundingClientRect().right")[0]
    assert first <= PHONE, "the main figure is off a phone's screen"
    go(browser)
    check_accessible(browser, axe, pictures)
    browser.click(".matches a")
    check_quotes(browser, run)
    check_accessible(browser, axe, pictures and pictures.with_name(f"{pictures.name}-query"), "#queries")
    shown, address = browser.text("#shown"), browser.value("location.hash")
    check_safe(browser, run.page)
    browser.open(run.page, address)
    assert browser.text("#shown") == shown, "the address does not hold the view"


def check_arena(browser: Browser, run: Run) -> None:
    systems, why = run.result["systems"], run.result["why"]
    shown = browser.texts("#ratings tbody td:nth-child(4)"), browser.texts("#ratings tbody td:nth-child(5)")
    assert shown[0] == [signed(it["strength"]) for it in systems]
    assert shown[1] == [f"{signed(it['low'])} to {signed(it['high'])}" for it in systems]

    head, *losses = rows_of(browser, "#why table")
    for system, total, *kinds in losses:
        own = why["systems"][system]["losses"]
        assert dict(zip(head[2:], map(int, kinds), strict=True)) == {
            k.replace("_", " "): n for k, n in own.items()
        }
        assert int(total) == sum(own.values())
    for at, figure in list(enumerate(browser.texts("#why > div:first-of-type td a")))[:12]:
        browser.click("#why > div:first-of-type td a", at)
        assert counts(browser)[2] == int(figure)
    for system, *cells in rows_of(browser, "#why table", 1)[1:]:
        measures = why["systems"][system]["measures"]
        assert cells[-1] == with_interval(measures["length"], 0)
        assert set(cells[:-1]) <= {"–", *(with_interval(mean, 2) for mean in measures.values())}

    verdicts = run.file("verdicts.jsonl")
    a, b = verdicts[0]["model_a"], verdicts[0]["model_b"]
    direct = [it for it in verdicts if (it["model_a"], it["model_b"]) == (a, b)]
    won = sum({"model_a": 1, "tie": 0.5, "model_b": 0}[it["winner"]] for it in direct)
    views = [dict(parse_qsl(link.partition("?")[2])) for link in browser.texts("#head-to-head a", "hash")]
    at = views.index({"system": a, "rival": b})
    assert browser.texts("#head-to-head a")[at] == f"{100 * won / len(direct):.0f}"
    browser.click("#head-to-head a", at)
    assert counts(browser)[2] == len(direct)
    browser.click(".matches a")
    answers = {it["system"]: it["answer"] for it in run.rows if it["query_id"] == direct[0]["query_id"]}
    assert browser.texts(".sides .answer") == [answers[a], answers[b]]
    probabilities = [it[side] for it in direct[0].get("orders", []) for side in ("a", "b", "tie")]
    for value in [*probabilities, *numbers(direct[0].get("p_a"))]:
        assert f"{value:.3f}" in browser.text(".verdict")


def check_evidence(browser: Browser, run: Run) -> None:
    check_arena(browser, run)
    odd, first = list(MILL)[1], run.rows[0]["query_id"]
    go(browser, query=first, left=odd, right="full")
    assert browser.texts(".sides .answer") == [LAID_OUT, MILL["full"]]
    assert "It fell in 1756 [2]." in browser.texts("mark")
    assert browser.texts("article:last-child .quote") == [
        "The mill was built in 1802.",
        "Its wheel is made of oak.",
    ]
    assert f"Be brief. {MARKUP}" in browser.texts(".turn .written")
    browser.click("article:last-child blockquote button")
    assert browser.texts(".evidence .passage") == [run.rows[0]["passages"][0]["text"]]

    go(browser)
    assert counts(browser) == [24, 24] and len(browser.texts(".matches li")) == 20
    browser.click(".steps a")
    assert len(browser.texts(".matches li")) == 4
    browser.choose("slice", f"topic = {MARKUP}")
    assert counts(browser)[0] == 12
    browser.choose("text", "MILL NUMBER 1")
    assert counts(browser)[0] == 6
    browser.choose("system", ARABIC)
    browser.choose("outcome", "abstains")
    assert counts(browser)[0] == 6
    browser.choose("text", "[7]. ")
    assert counts(browser)[0] == 0, "only another system wrote that"
    browser.open(run.page, browser.value("location.hash"))
    assert browser.texts("#filters [name]", "value")[:4] == [ARABIC, "", "abstains", f"topic = {MARKUP}"]


def check_judged(browser: Browser, run: Run) -> None:
    check_arena(browser, run)
    assert {"changes", "criteria", "second-judge"} <= set(browser.texts("section", "id"))
    assert "near chance" in " ".join(browser.texts("header .alarm"))
    flips = run.result["judge"]["order_flips"]
    go(browser, outcome="flips with the order")
    assert counts(browser)[2] == round(flips["share"] * flips["count"])
    go(browser, board="The judge on brief")
    assert counts(browser)[2] == len(run.file("criterion-verdicts.jsonl"))


def check_many(browser: Browser, run: Run) -> None:
    check_arena(browser, run)
    assert browser.texts("section", "id")[:2] == ["ratings", "forest"], "a prediction rests on it"
    assert "hollow dot" in browser.text("#ratings") and "Arabic (ar)" in browser.text("#languages")
    assert all(cell.isdigit() for cell in browser.texts("#head-to-head td a"))
    go(browser, slice="language = ar")
    browser.click(".matches a")
    assert browser.value("getComputedStyle(document.querySelector('.answer[lang=ar]')).direction") == "rtl"


def check_recorded(browser: Browser, run: Run) -> None:
    check_arena(browser, run)
    assert "owl was not tested" in browser.text("header") and "hollow" not in browser.text("#ratings")
    row = next(row for row in rows_of(browser, "#head-to-head table") if row[0].endswith("full"))
    assert sorted(row[1:]) == ["", "50", "–", "–"], "an even split is not a pair that never met"


def check_sliced(browser: Browser, run: Run) -> None:
    assert f"Where topic is {MARKUP}, {ARABIC} is clearly ahead of one" in browser.text("header")
    head, *rows = rows_of(browser, "#slices table")
    for system, *cells in rows:
        boards = [run.result["slices"]["topic"][value]["systems"] for value in head[1:]]
        assert cells == [signed(it["strength"]) for board in boards for it in board if it["system"] == system]
    browser.click("header a")
    assert counts(browser) == [40, 120, 40] and f"{ARABIC} against one won" in browser.text(".matches small")


def check_grades(browser: Browser, run: Run) -> None:
    means = [it for own in run.result["systems"].values() for it in own.values()]
    assert sorted(browser.texts("#grades td a")) == sorted(f"{it['mean']:.2f}" for it in means)
    go(browser, lowest="faithfulness")
    browser.click(".matches a")
    grades = run.file("grades.jsonl")
    lowest = min(it["faithfulness"] for it in grades if it["faithfulness"] is not None)
    assert ["faithfulness", f"{lowest:.2f}"] in rows_of(browser, "article table")
    go(browser, query=grades[0]["query_id"], left=list(MILL)[1])
    assert browser.text(".answer") == LAID_OUT and "It fell in 1756 [2]." in browser.texts("mark")
    go(browser, outcome="under 0.5 on abstention", slice="topic = dates")
    assert counts(browser)[0] == 12 and ARABIC in browser.text(".matches small")


def check_claims(browser: Browser, run: Run) -> None:
    for system, first, *_ in rows_of(browser, "#scores table")[1:]:
        assert first.startswith(f"{100 * run.result['systems'][system]['info_f1']:.1f} ")
    assert rows_of(browser, "#scores table")[1][1].split()[0] + "%" in browser.text("h1")
    go(browser, query=run.rows[0]["query_id"], left=list(MILL)[1])
    assert browser.text(".answer") == LAID_OUT
    assert "unsupported by the reference" in browser.text(".check:has(.no)")
    browser.click(".check button")
    browser.click(".cites button")
    assert set(browser.texts(".evidence .passage")) == {
        run.rows[0]["reference"],
        run.rows[0]["passages"][0]["text"],
    }


def check_labelled_claims(browser: Browser, run: Run) -> None:
    go(browser, query="known")
    assert browser.texts("mark") == [run.rows[0]["sentences"][1]], "one unsupported claim marks a sentence"
    assert browser.texts(".claim") == ["Fell", "Rose", "Sank"] and not browser.texts("#shown .note")
    go(browser, outcome="lacks labels")
    browser.click(".matches a")
    assert browser.text("#shown .note").startswith("4 of this article's checks have no label")


def check_audit(browser: Browser, run: Run) -> None:
    head, *models = rows_of(browser, "#models table")
    for row, audited in zip(models, run.result["models"], strict=True):
        assert (
            row[1].startswith(f"{100 * audited['overall']:.1f} (") and row[head.index("Guessing")] == "50.0"
        )
    assert all(any(row[column] for row in models) for column in range(len(head))), "an empty column"
    assert [row[-2:] for row in rows_of(browser, "#subsets table")[1:]] == [["20", "50.0"]] * 2
    model = run.result["models"][0]["model"]
    own = [it for it in run.file("scores.jsonl") if it["model"] == model and it["language"] == "ja"]
    go(browser, system=model, slice="language = ja", outcome="right")
    assert counts(browser)[:2] == [sum(it["result"] == 1 for it in own), 40]
    browser.click("#slices td a")
    assert counts(browser)[0] == 20
    go(browser, query=f"easy: 0{MARKUP}", language="ja")
    assert browser.texts("article h4") == ["Chosen", "Rejected"]
    assert browser.texts(".answer") == [f"{LAID_OUT} 0", MARKUP]
    for row in run.file("scores.jsonl"):
        if (row["id"], row["language"]) == (f"0{MARKUP}", "ja"):
            assert f"{row.get('p_chosen', row.get('chosen')):.3f}" in browser.text("#shown table")


def check_overconfident(browser: Browser, _: Run) -> None:
    assert "99.3% sure on average, and right in 66.7%" in browser.text("header")


def check_no_text(browser: Browser, run: Run) -> None:
    for path in run.folder.rglob("*.*"):
        assert not re.search("mill (was|stands|number)|Owls|Be brief", path.read_text()), path
    browser.open(run.page, view())
    browser.click(".matches a")
    assert browser.texts("#shown table") and not browser.texts("#shown .written")
    check_safe(browser, run.page)


def check_sheet(browser: Browser, maker: Maker, axe: str, pictures: Path | None) -> None:
    """Two people label one sheet. Both prefer the shorter answer, and one calls five pairs a tie."""
    run, sheet = maker.evidence(), maker.folder / "sheet.html"
    assert maker.command("label evidence --pairs 60 --out sheet.html")["queries"] == 24
    assert "laid out &" not in sheet.read_text() and ARABIC not in sheet.read_text()
    browser.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(maker.folder))
    browser.open(sheet)
    check_quotes(browser, run)
    check_accessible(browser, axe, pictures)
    for name, ties in [("one", 0), ("two", 5)]:
        browser.value("localStorage.clear()")
        browser.open(sheet)
        browser.value("document.querySelector('#name').focus()")
        browser.call("Input.insertText", text=name)
        browser.press("1")
        browser.press("Enter")
        browser.press("1", autoRepeat=True)
        browser.value("tie.focus(); tie.dispatchEvent(new MouseEvent('click', {detail: 1}))")
        browser.press(" ", text=" ", windowsVirtualKeyCode=32)
        assert browser.value("document.activeElement.tagName") == "BODY"
        browser.press("Backspace")
        assert browser.texts("[aria-pressed=true]", "id") == ["tie"]
        for pair in range(60):
            if pair == 30:
                browser.open(sheet)
                assert browser.text("#count") == "Pair 31 of 60. 30 labelled."
            left, right = browser.texts(".answer")
            browser.press("t" if pair < ties else "ArrowLeft" if len(left) < len(right) else "2")
        check_safe(browser, sheet)
        browser.press("s")
        while browser.wait_for("Page.downloadProgress")["state"] != "completed":
            browser.receive()

    run = maker.evidence(flags="--labels labels-one.jsonl --labels labels-two.jsonl")
    corrected = [it["system"] for it in run.result["corrected"]["systems"]]
    assert corrected == sorted(MILL, key=lambda system: len(MILL[system]))
    (agreement,) = run.result["label_agreement"]
    assert agreement["judges"] == ["one", "two"]
    assert agreement["same_winner"] == {"share": 55 / 60, "count": 60}
    check_any_report(browser, run, axe, pictures and pictures.with_name("corrected"))
    assert browser.texts("#corrected tbody th bdi") == corrected and "92% of 60" in browser.text("#judge")
    browser.click("#judge a[href*=against]")
    assert counts(browser)[2] > 0 and "Human labels" in browser.texts("#filters option")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("axe", type=Path, help="axe.min.js, of the package axe-core")
    parser.add_argument("--screenshots", type=Path, help="save each page at two widths in this folder")
    parser.add_argument("--only", help="check only the run of this name, `private` or `sheet`")
    args = parser.parse_args()
    axe = args.axe.read_text()
    checks: list[tuple[Callable[[Maker], Run], Callable[[Browser, Run], None]]] = [
        (Maker.evidence, check_evidence),
        (Maker.judged, check_judged),
        (Maker.many, check_many),
        (Maker.recorded, check_recorded),
        (Maker.sliced, check_sliced),
        (Maker.grades, check_grades),
        (Maker.claims, check_claims),
        (Maker.labelled_claims, check_labelled_claims),
        (Maker.audit, check_audit),
        (Maker.overconfident, check_overconfident),
    ]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        maker, browser = Maker(args.binary, Path(folder)), Browser(Path(folder) / "profile")
        try:
            for make, check in checks:
                if args.only in (None, make.__name__):
                    run = make(maker)
                    check_any_report(browser, run, axe, args.screenshots and args.screenshots / make.__name__)
                    browser.open(run.page)
                    check(browser, run)
                    check_safe(browser, run.page)
                    print(f"{make.__name__}: right", flush=True)
            if args.only in (None, "private"):
                for private in (maker.evidence, maker.grades, maker.claims, maker.audit):
                    check_no_text(browser, private(f"private-{private.__name__}", "--no-text"))
            if args.only in (None, "sheet"):
                check_sheet(browser, maker, axe, args.screenshots and args.screenshots / "sheet")
        finally:
            browser.close()
    print("Every page and the sheet are right.")


if __name__ == "__main__":
    main()
