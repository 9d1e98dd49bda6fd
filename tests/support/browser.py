"""Headless Chromium, driven over its DevTools pipe: JSON messages that each end in a zero byte."""

import base64
import itertools
import json
import os
import signal
import socket
import subprocess

LAPTOP = (1280, 800)
PHONE = (360, 720)

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class Browser:
    """One tab."""

    def __init__(self, program, directory):
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(60)
        flags = [*_FLAGS, f"--user-data-dir={directory}"]
        if os.geteuid() == 0:  # it won't start as root otherwise
            flags.append("--no-sandbox")
        with theirs:  # Chromium reads from descriptor 3, and writes to 4
            command = ["sh", "-c", 'exec "$@" 3<&0 4>&0 >/dev/null 2>&1', "sh", program, *flags]
            self._process = subprocess.Popen(command, stdin=theirs, start_new_session=True)
        self._unread = b""
        self._ids = itertools.count(1)
        self._events = []
        self._session = {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        self._call("Page.enable")
        self._call("Network.enable")
        self._call("Runtime.enable")
        self._call("Log.enable")

    def open(self, url, size=LAPTOP, theme="light", scripts=True):
        self._call("Emulation.setScriptExecutionDisabled", value=not scripts)
        width, height = size
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": size == PHONE}
        self._call("Emulation.setDeviceMetricsOverride", **screen)
        self._call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": theme}])
        self._events.clear()
        self._call("Page.navigate", url="about:blank")  # or the last page's refresh might count as this one's request
        self.loaded()
        self._events.clear()
        self._call("Page.navigate", url=url)
        self.loaded()

    def sign_in(self, url, password):
        """Open a page, and answer its prompt once."""
        answers = [{"response": "ProvideCredentials", "username": "anyone", "password": password}]
        self.open("about:blank")
        self._call("Fetch.enable", handleAuthRequests=True)
        self._send("Page.navigate", url=url)
        while (event := self._receive()).get("method") != "Page.loadEventFired":
            self._events.append(event)
            if event.get("method") == "Fetch.requestPaused":
                self._send("Fetch.continueRequest", requestId=event["params"]["requestId"])
            elif event.get("method") == "Fetch.authRequired":
                answer = answers.pop() if answers else {"response": "CancelAuth"}
                self._send(
                    "Fetch.continueWithAuth", requestId=event["params"]["requestId"], authChallengeResponse=answer
                )
        self._call("Fetch.disable")

    def loaded(self):
        """Wait for the next page to load."""
        while not (loads := self._seen("Page.loadEventFired")):
            self._events.append(self._receive())
        self._events.remove(loads[0])

    def requested(self):
        """The addresses asked for since `open`, but for data that is in the page."""
        urls = [event["params"]["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    def errors(self):
        """What the console has shown since `open`, but for the status of the page itself."""
        self.evaluate("0")
        logged = [event["params"]["entry"] for event in self._seen("Log.entryAdded")]
        thrown = [event["params"] for event in self._seen("Runtime.exceptionThrown")]
        printed = [event["params"] for event in self._seen("Runtime.consoleAPICalled")]
        return (
            [each for each in logged if "/static/" in each.get("url", "") or each["source"] != "network"]
            + thrown
            + printed
        )

    def type(self, text):
        self._call("Input.insertText", text=text)

    def evaluate(self, expression):
        reply = self._call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, value="innerText"):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(found => found.{value})")

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")
        self.loaded()

    def screenshot(self, height=None):
        """A PNG of the whole page, or of its top."""
        clip = self._call("Page.getLayoutMetrics")["cssContentSize"] | {"scale": 1}
        clip["height"] = height or clip["height"]
        return base64.b64decode(self._call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"])

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._socket.close()

    def _seen(self, method):
        return [event for event in self._events if event.get("method") == method]

    def _send(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._socket.sendall(json.dumps(message).encode() + b"\0")
        return message["id"]

    def _call(self, method, **params):
        sent = self._send(method, **params)
        while (reply := self._receive()).get("id") != sent:
            self._events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            data = self._socket.recv(1 << 20)
            assert data, "Chromium has ended"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
