import json
import os
import shutil
import subprocess
from itertools import count

import pytest

_UNTIL = """new Promise((done, fail) => {
  const timer = setInterval(() => {
    const value = %s;
    if (value) clearInterval(timer), done(value);
  }, 10);
  setTimeout(() => fail(document.body.innerText), 20000);
})"""


class Tab:
    """A page of Chromium, driven by its DevTools protocol: JSON messages that each end in a zero byte."""

    def __init__(self, process):
        self._process, self._numbers, self._unread, self._session = process, count(), b"", {}
        self.errors, self._loaded = [], False
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable"), self.call("Runtime.enable"), self.call("Network.enable")

    def call(self, method, **params):
        request = {"id": next(self._numbers), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != request["id"]:
            pass
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            piece = self._process.stdout.read(1 << 16)
            assert piece, "Chromium has ended."
            self._unread += piece
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        self._loaded |= message.get("method") == "Page.loadEventFired"
        self.errors += [message] if message.get("method") == "Runtime.exceptionThrown" else []
        return message

    def open(self, address, width=1000):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
        self._loaded = False
        self.call("Page.navigate", url=address)
        while not self._loaded:
            self._receive()

    def value(self, script):
        result = self.call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def text_with(self, words):
        """The page's text, once it holds these words."""
        return self.value(_UNTIL % f"document.body.innerText.includes({json.dumps(words)}) && document.body.innerText")

    def mouse(self, kind, selector, shift=0, **details):
        """An event at an element's middle, or `shift` pixels right of it."""
        element = f"document.querySelector({json.dumps(selector)})"
        box = self.value(f"{element}.scrollIntoView({{block: 'nearest'}}), {element}.getBoundingClientRect().toJSON()")
        x, y = box["x"] + box["width"] / 2 + shift, box["y"] + box["height"] / 2
        self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, **details)

    def click(self, selector):
        for kind in ("mousePressed", "mouseReleased"):
            self.mouse(kind, selector, button="left", clickCount=1)

    def overflows(self):
        return self.value("document.documentElement.scrollWidth > document.documentElement.clientWidth")


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program or os.name != "posix":
        pytest.skip("This needs Chromium, on Linux or macOS.")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync no-proxy-server remote-debugging-pipe" + " no-sandbox" * (os.geteuid() == 0)
    command = [program, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path_factory.mktemp('user')}"]
    command.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    # Chromium listens on descriptor 3, answers on 4, and ends when they are closed.
    piped = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *command]
    with subprocess.Popen(piped, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Tab(process)


@pytest.fixture
def tab(chromium):
    chromium.errors.clear()
    yield chromium
    chromium.open("about:blank")
    assert not chromium.errors
