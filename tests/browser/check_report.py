"""Opens hostile reports in headless Chromium, and fails on any request, error or live markup.

    python3 tests/browser/check_report.py target/release/dikast [--screenshots DIR] [--report FILE]

The arena has 60 systems. It and the pages of claims and grades have right-to-left text, and markup in
names, ids, queries, answers and evidence. Chromium is found on PATH or in $CHROMIUM, and driven over its
debugging pipe, so no package is needed.
"""

import argparse
import base64
import json
import os
import random
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

MARKUP = '"></title><img src=x onerror="document.title=1"><script>document.title=1</script>'
SENTENCES = {
    "en": "The old mill stands by the river.",
    "ar": "تقع الطاحونة القديمة على ضفة النهر.",
    "fa": "آسیاب قدیمی کنار رودخانه است.",
    "ja": "古い水車小屋は川のそばにある。",
}
# Without these Chromium itself tries to reach its maker's hosts.
QUIET_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe""".split()


def hostile_report(binary: str, folder: Path) -> Path:
    rng = random.Random(0)
    names = [f"system-{n:02}" for n in range(58)] + ["نظام عربي (2)", MARKUP]
    with (folder / "answers.jsonl").open("w", encoding="utf-8") as file:
        for query in range(40):
            language, sentence = list(SENTENCES.items())[(query + 1) % len(SENTENCES)]
            for rank, name in enumerate(names):
                answer = f"{sentence} " * (1 + rank // 5 + rng.randrange(5)) + MARKUP
                row = {"query_id": f"{query:02}{MARKUP}", "language": language, "query": sentence + MARKUP}
                file.write(json.dumps(row | {"system": name, "answer": answer}) + "\n")
    arena = [binary, "arena", str(folder / "answers.jsonl"), "--out", str(folder / "run"), "--no-cache"]
    options = "--judge longest --features length,distinct_ratio,consensus --predict system-07".split()
    subprocess.run(arena + options, check=True, capture_output=True)
    return folder / "run/report.html"


def hostile_claims(binary: str, folder: Path) -> Path:
    source = "<img src=x onerror=document.title=1>"
    with (folder / "cited.jsonl").open("w", encoding="utf-8") as file:
        for language, sentence in SENTENCES.items():
            text = f"{sentence[:-1]} {MARKUP}"
            row = {"query_id": language + MARKUP, "language": language, "query": text, "reference": text}
            answer = {"answer": f"{text} [{source}]", "passages": [{"id": source, "text": text}]}
            for name in ("نظام عربي (2)", MARKUP):
                file.write(json.dumps(row | answer | {"system": name}) + "\n")
    verifier = Path(__file__).parents[1] / "fixtures/models/deberta-v3"
    claims = [binary, "claims", "--predictions", str(folder / "cited.jsonl"), "--verifier", str(verifier)]
    options = ["--against", "collection", "--threshold", "0", "--no-cache", "--out", str(folder / "claims")]
    subprocess.run(claims + options, check=True, capture_output=True)
    return folder / "claims/report.html"


def hostile_grades(binary: str, folder: Path) -> Path:
    """Of the answers of the claims."""
    judge = Path(__file__).parents[1] / "fixtures/models/llama"
    grade = [binary, "grade", str(folder / "cited.jsonl"), "--judge", str(judge), "--by", "query"]
    options = ["--only", "faithfulness,language", "--no-cache", "--out", str(folder / "grades")]
    subprocess.run(grade + options, check=True, capture_output=True)
    return folder / "grades/report.html"


class Browser:
    """A page in Chromium, which reads commands from descriptor 3 and answers on 4."""

    def __init__(self, profile: Path) -> None:
        program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
        if program is None:
            raise SystemExit("Chromium is not on PATH; install it, or set CHROMIUM")
        flags = [*QUIET_FLAGS, f"--user-data-dir={profile}", "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.unread = b""
        self.events: list[dict[str, Any]] = []
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)

    def receive(self) -> dict[str, Any]:
        assert self.process.stdout
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, "Chromium stopped"
            self.unread += chunk
        text, self.unread = self.unread.split(b"\0", 1)
        message: dict[str, Any] = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method: str, **params: Any) -> Any:
        assert self.process.stdin
        self.process.stdin.write(
            json.dumps({"id": 1, "method": method, "params": params} | self.session).encode() + b"\0"
        )
        while "id" not in (reply := self.receive()):
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, *methods: str) -> list[Any]:
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, page: Path) -> None:
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.call(
            "Emulation.setDeviceMetricsOverride", width=1150, height=900, deviceScaleFactor=1, mobile=False
        )
        self.events.clear()
        self.call("Page.navigate", url=page.resolve().as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def value(self, expression: str) -> Any:
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]

    def prefer(self, scheme: str) -> None:
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def close(self) -> None:
        self.session = {}
        self.call("Browser.close")
        self.process.wait()


def check_any_report(browser: Browser, page: Path) -> None:
    requests = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert requests - {"data:,"} == {page.resolve().as_uri()}, requests
    errors = browser.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
    assert not errors, errors
    assert browser.value("document.querySelectorAll('script, img, iframe, [onerror]').length") == 0
    assert browser.value("document.title") == "dikast report"
    assert browser.value("document.documentElement.scrollWidth <= innerWidth"), "the page overflows"
    backgrounds = set()
    for scheme in ("dark", "light"):
        browser.prefer(scheme)
        backgrounds.add(browser.value("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2, "dark mode changes nothing"


def check_hostile_text(browser: Browser) -> None:
    for place in (
        "#ratings tbody",
        "#languages table",
        "#head-to-head",
        "#examples .query",
        "#examples .answer",
    ):
        assert MARKUP in browser.value(f"document.querySelector('{place}').innerText"), place
    assert browser.value("document.querySelectorAll('#ratings tbody tr').length") == 60
    assert browser.value("getComputedStyle(document.querySelector('.answer[lang=ar]')).direction") == "rtl"


def check_hostile_claims(browser: Browser) -> None:
    for place in ("#scores tbody", "#articles h3", ".answer", ".claims td", ".claims blockquote"):
        assert MARKUP in browser.value(f"document.querySelector('{place}').innerText"), place
    assert browser.value("document.querySelectorAll('#articles details').length") == 2 * len(SENTENCES)
    assert browser.value("document.querySelector('.claims .yes').innerText") == "✓"
    assert browser.value("getComputedStyle(document.querySelector('.answer[lang=ar]')).direction") == "rtl"


def save_pictures(browser: Browser, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    clip = {"x": 0, "y": 0, "width": 1150, "height": browser.value("document.body.scrollHeight"), "scale": 1}
    for scheme in ("dark", "light"):
        browser.prefer(scheme)
        picture = browser.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        (folder / f"{scheme}.png").write_bytes(base64.b64decode(picture["data"]))
    (folder / "top.png").write_bytes(base64.b64decode(browser.call("Page.captureScreenshot")["data"]))
    (folder / "print.pdf").write_bytes(base64.b64decode(browser.call("Page.printToPDF")["data"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--report", type=Path, help="check this report instead")
    parser.add_argument("--screenshots", type=Path, help="save light, dark and printed views here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        page = args.report or hostile_report(args.binary, Path(folder))
        browser = Browser(Path(folder) / "profile")
        try:
            browser.open(page)
            check_any_report(browser, page)
            if not args.report:
                check_hostile_text(browser)
            if args.screenshots:
                save_pictures(browser, args.screenshots)
            if not args.report:
                page = hostile_claims(args.binary, Path(folder))
                browser.open(page)
                check_any_report(browser, page)
                check_hostile_claims(browser)
                if args.screenshots:
                    save_pictures(browser, args.screenshots / "claims")
                page = hostile_grades(args.binary, Path(folder))
                browser.open(page)
                check_any_report(browser, page)
                assert MARKUP in browser.value("document.body.innerText")
                if args.screenshots:
                    save_pictures(browser, args.screenshots / "grades")
        finally:
            browser.close()
    print("The reports make no request, raise no error, and show markup as text.")


if __name__ == "__main__":
    main()
