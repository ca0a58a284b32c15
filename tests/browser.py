"""Headless Chromium, driven with real key presses and clicks over its DevTools pipe."""

import json
import os
import select
import shutil
import subprocess

import pytest

TIMEOUT = 120
QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


class Browser:
    """One tab. Skips the test if there is no Chromium. An uncaught error in the page fails it."""

    def __init__(self, profile):
        if os.name != "posix" or shutil.which("chromium") is None:
            pytest.skip("needs chromium")
        command = ["chromium", "--headless", "--no-first-run", *(f"--disable-{feature}" for feature in QUIET)]
        command += ["--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1300,1100", "--remote-debugging-pipe"]
        if os.geteuid() == 0:
            command.append("--no-sandbox")
        # Chromium reads commands from descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        command = [*shell, *command, f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.unread, self.count, self.session = b"", 0, {}

    def __enter__(self):
        try:
            target = self.call("Target.createTarget", url="about:blank")
            self.session = self.call("Target.attachToTarget", flatten=True, **target)
            self.call("Page.enable")
            self.call("Runtime.enable")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.stdin.close()  # which tells Chromium to end
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.process.stdout.close()

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "Chromium does not answer"
            received = self.process.stdout.read(2**16)
            assert received, "Chromium has ended"
            self.unread += received
        raw, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(raw)
        assert message.get("method") not in ("Runtime.exceptionThrown", "Page.javascriptDialogOpening"), message
        return message

    def call(self, method, **parameters):
        self.count += 1
        request = {"id": self.count, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.count:
            pass
        assert "error" not in message, message
        return message["result"]

    def open(self, path):
        self.call("Page.navigate", url=path.as_uri())
        ready = f"location.href === {json.dumps(path.as_uri())} && document.readyState === 'complete'"
        while not self.evaluate(ready):
            self.receive()

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """The text of each visible element that matches."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.filter(one => one.getClientRects().length).map(one => one.textContent)")

    def press(self, key, shift=False):
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, modifiers=8 * shift)

    def click(self, selector):
        box = self.evaluate(
            f"(one => (one.scrollIntoView({{block: 'center'}}), one.getBoundingClientRect().toJSON()))"
            f"(document.querySelector({json.dumps(selector)}))"
        )
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)

    def fill(self, selector, text):
        """Type over a field's text, and leave the field."""
        self.evaluate(f"(one => (one.focus(), one.select()))(document.querySelector({json.dumps(selector)}))")
        self.call("Input.insertText", text=text)
        self.evaluate("document.activeElement.blur()")
