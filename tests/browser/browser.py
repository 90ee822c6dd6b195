"""Headless Chromium, found on PATH or in $CHROMIUM. Its debugging pipe needs no package."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

# Without these Chromium itself tries to reach its maker's hosts.
QUIET_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe""".split()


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
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.resize(1280)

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

    def wait_for(self, method: str) -> Any:
        while not self.seen(method):
            self.receive()
        return self.seen(method)[-1]

    def open(self, page: Path, view: str = "") -> None:
        """Loads the page anew, as a colleague would who was sent its address."""
        for url in ("about:blank", page.resolve().as_uri() + view):
            self.events.clear()
            self.call("Page.navigate", url=url)
            self.wait_for("Page.loadEventFired")

    def value(self, expression: str) -> Any:
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, (expression, reply["exceptionDetails"])
        return reply["result"].get("value")

    def texts(self, selector: str, of: str = "textContent") -> list[Any]:
        return list(self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(it => it.{of})"))

    def text(self, selector: str) -> str:
        return str(self.texts(selector)[0])

    def settle(self) -> None:
        self.value("new Promise(done => setTimeout(() => setTimeout(done)))")

    def click(self, selector: str, at: int = 0) -> None:
        self.value(f"document.querySelectorAll({json.dumps(selector)})[{at}].click()")
        self.settle()

    def choose(self, name: str, value: str) -> None:
        """Sets a field of the explorer's filters."""
        field = f"document.querySelector('#filters [name={name}]')"
        self.value(f"{field}.value = {json.dumps(value)}")
        assert self.value(f"{field}.value") == value, f"{name} offers no {value}"
        self.value(f"{field}.dispatchEvent(new Event('input', {{bubbles: true}}))")

    def press(self, key: str, **more: Any) -> None:
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key, **more)
        self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def resize(self, width: int) -> None:
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False
        )

    def picture(self, path: Path, selector: str = "body", most: int = 4000) -> None:
        box = self.value(f"document.querySelector('{selector}').getBoundingClientRect().toJSON()")
        top, width = box["top"] + self.value("scrollY"), self.value("innerWidth")
        clip = {"x": 0, "y": top, "width": width, "height": min(box["height"], most), "scale": 1}
        picture = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(picture["data"]))

    def printed(self) -> bytes:
        return base64.b64decode(self.call("Page.printToPDF")["data"])

    def prefer(self, scheme: str) -> None:
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def close(self) -> None:
        self.session = {}
        self.call("Browser.close")
        self.process.wait()
