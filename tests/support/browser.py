"""Headless Chromium, driven over its debugging pipe."""

import base64
import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe"
)


@contextmanager
def chromium(profile):
    """Yield a tab. Without Chromium the test is skipped, unless UDEUQ_REQUIRE_CHROMIUM is set."""
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        stop = pytest.fail if os.environ.get("UDEUQ_REQUIRE_CHROMIUM") else pytest.skip
        stop("Chromium is not on PATH")
    flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    # It reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()


class Tab:
    def __init__(self, process):
        self.process, self.unread, self.events, self.sent, self.session = process, b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self.sent += 1
        message = {"id": self.sent, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self._receive()).get("id") != self.sent:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read1(1 << 20)
            assert chunk, "Chromium has stopped"
            self.unread += chunk
        text, _, self.unread = self.unread.partition(b"\0")
        if "method" in (message := json.loads(text)):
            self.events.append(message)
        return message

    def open(self, path, width, height):
        """Load a file in a window of this size, and forget the events before."""
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self._of("Page.loadEventFired"):
            self._receive()

    def _of(self, *methods):
        return [x["params"] for x in self.events if x["method"] in methods]

    def evaluate(self, expression):
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    @property
    def messages(self):
        """All that the console would show. A load that the page's policy blocks is among them."""
        return self._of("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")

    @property
    def requests(self):
        """The addresses that were asked for, other than the page's own images."""
        urls = (x["request"]["url"] for x in self._of("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith("data:")]

    def pdf(self):
        return base64.b64decode(self.call("Page.printToPDF", printBackground=True)["data"])


# For each chapter: how far below the top of its heading its verdict and its first figure end.
POSITIONS = """[...document.querySelectorAll("main > section")].map(chapter => {
  const top = chapter.querySelector("h2").getBoundingClientRect().top;
  const end = x => x?.checkVisibility() ? x.getBoundingClientRect().bottom - top : null;
  return [".verdict", "img"].map(x => end(chapter.querySelector(x)));
})"""
