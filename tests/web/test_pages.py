"""The pages of a real `cpstream serve`, as headless Chromium shows them."""

import http.server
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import storing
from tests.support.api import BEARER, TOKEN, token_option
from tests.support.browser import LAPTOP, PHONE, Browser
from tests.support.servers import Cluster, until
from tests.support.workers import CPSTREAM, ROOT, http_get

GROUP = "$a_$<i>&`x`東京"
MODEL = '$\\q$"></svg><i>'
LONG = "w" * 120
MARKUP = "<i>x</i>{{7*7}}"


@pytest.fixture(scope="module")
def browser(program, tmp_path_factory):
    chromium = Browser(program("chromium"), tmp_path_factory.mktemp("chromium"))
    yield chromium
    chromium.close()


@pytest.fixture
def site(server, start_serve):
    return start_serve(server.url).url


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page at both widths, checks what must hold of every page, and keeps screenshots in `tmp_path`."""

    def show(url):
        for size, theme in ((PHONE, "dark"), (LAPTOP, "light")):
            browser.open(url, size, theme)
            until(lambda: len(browser.each(".graph")) == len(browser.each(".graph .svg-container")))
            assert {each.split("/")[2] for each in browser.requested()} == {url.split("/")[2]}
            assert (browser.errors(), browser.each("main i")) == ([], [])
            assert browser.evaluate("document.documentElement.scrollWidth") <= size[0]
            name = re.sub(r"\W", "-", url.rpartition("/")[2])[:30] or "index"
            (tmp_path / f"{name}-{size[0]}.png").write_bytes(browser.screenshot())
        return browser.evaluate("document.body.innerText")

    return show


def send(server, name, events, **settings):
    """Its heartbeat is set ahead, since no worker stays to refresh it."""
    storing.send(server, name, events, **settings)
    server.client.hset(f"cpstream:{{{name}}}:current", "heartbeat_at", time.time() + 300)


def words_in_graphs(browser):
    """By title."""
    until(lambda: len(browser.each(".graph")) == len(browser.each(".graph .svg-container")))
    words = browser.each("figure", "querySelectorAll('svg text').values().map(text => text.textContent).toArray()")
    return dict(zip(browser.each("figcaption"), words, strict=True))


def table(browser, selector):
    return [row.split("\t") for row in browser.each(f"{selector} tbody tr")]


def send_a_rollout(server):
    """A better model is promoted, and later its errors grow in one group. Two events are rejected."""
    random = np.random.default_rng(0)
    events = []
    for case in range(2700):
        group = ("asia", GROUP, LONG)[case % 3]
        error = random.random()
        growth = 5 if case >= 1800 and group == GROUP else 1
        events.append({"y_pred": 0, "y_true": 4 * error * growth, "group": group, "model": "v1"})
        events.append({"y_pred": 0, "y_true": error * growth, "group": group, "model": MODEL})
        if case == 700:
            events.append({"cp_promote": MODEL})
    events += [{"score": MARKUP, MARKUP: b"\xff\x1b\xe2\x80\xae" + b"y" * 3000}, {"group": "asia"}]
    send(server, "eta", events, max_models=2, window=2700)


def test_a_calibrators_page(server, site, show, browser, cli):
    send_a_rollout(server)
    show(f"{site}/calibrators/eta")

    def sentences(paragraphs):
        return [paragraph.replace("`", "") for paragraph in paragraphs]

    status = cli("status", "eta", "--redis-url", server.url).stdout.strip().split("\n\n")
    assert sentences(browser.each("#status p")[:-1]) == sentences(status)
    assert f"The group {GROUP!r} is breaking its promise" in browser.each("#status")[0]
    assert "roll back" not in browser.each(".advice")[0]  # since v1 is still worse
    assert browser.each("section", "id") == ["status", "graphs", "groups", "models", "rejected", "changes"]

    graphs = words_in_graphs(browser)
    assert {"Threshold", "Share of cases that went wrong", "Mean error", "Events a minute"} < set(graphs)
    assert all(f"{MODEL} promoted" in words for words in graphs.values())

    own = server.client.hgetall(f"cpstream:{{eta}}:current:{GROUP}")
    groups = table(browser, "#groups")
    assert groups[0][:3] == [GROUP, "missing", f"{float(own['threshold']):.4g} (split)"]
    assert {row[0] for row in groups[1:]} == {"asia", LONG}
    assert [row[:2] for row in table(browser, "#models")] == [[MODEL, "live"], ["v1", "worse"]]

    assert browser.each("#changes time") == sorted(browser.each("#changes time"), reverse=True)
    assert f"incident missing, model {MODEL!r}, group {GROUP!r}" in browser.each("#changes")[0]
    rejected = browser.each("#rejected")[0]
    assert ("no_value" in rejected, "not_a_number" in rejected, "7*7" in rejected) == (True, True, False)

    browser.click("#groups tbody a")
    assert f"The group {GROUP!r} is breaking its promise" in show(browser.evaluate("location.href"))
    browser.click("#status a")
    assert "report" in show(browser.evaluate("location.href"))
    assert "The model 'v1'" in show(f"{site}/calibrators/eta?model=v1")


def test_the_index_leads_to_the_worst(server, site, show, browser, cli):
    losses = np.random.default_rng(0).random(9000) * np.where(np.arange(9000) < 8000, 0.2, 0.8)
    send(server, "a-calm-one", [{"score": score % 7} for score in range(100)])
    send(server, "b-new-one", [])
    send(server, "c" * 64, [{"loss": float(loss)} for loss in losses], kind="loss", budget=0.15, window=4000)
    show(f"{site}/")
    lines = cli("status", "--redis-url", server.url).stdout.splitlines()[1:]
    assert [row[:2] for row in table(browser, "table")] == [line.split()[:2] for line in lines]
    assert browser.each("tbody th") == ["c" * 64, "b-new-one", "a-calm-one"]
    assert browser.each(".counts .badge") == ["1 in an incident", "1 not yet seen to be well", "1 ok"]
    assert [bool(remark) for remark in browser.each(".remark")] == [True, True, False]

    browser.evaluate("document.querySelector('input').focus()")
    browser.type("CCC")
    until(lambda: browser.each("tbody th") == ["c" * 64])
    assert browser.evaluate("document.activeElement.value") == "CCC"

    browser.click("tbody a")
    assert {"L+ bound", "budget", "missing"} <= set(words_in_graphs(browser)["Mean loss"])
    assert "What to do" in show(browser.evaluate("location.href"))
    browser.click("header a")
    assert browser.evaluate("location.href") == f"{site}/"


def test_a_refresh_keeps_the_readers_place(server, site, browser):
    for number in range(40):
        send(server, f"m{number}", [])
    browser.open(f"{site}/", PHONE)
    row = "document.getElementById('calibrator-m30')"
    browser.evaluate(f"{row}.scrollIntoView(), {row}.querySelector('a').focus()")
    before = browser.evaluate(f"{row}.getBoundingClientRect().top")
    server.client.hset("cpstream:{m9}:current", "health", "missing")
    browser.evaluate("refresh()")
    assert browser.each("tbody th")[0] == "m9"
    assert browser.evaluate(f"{row}.getBoundingClientRect().top") == pytest.approx(before, abs=2)
    assert browser.evaluate("document.activeElement.innerText") == "m30"


def test_a_page_says_when_its_server_has_gone(server, start_serve, browser):
    serve = start_serve(server.url)
    browser.open(f"{serve.url}/")
    serve.stop()
    browser.evaluate("refresh()")
    assert browser.each("#unreachable", "hidden") == [False]


def test_the_words_need_no_script(server, site, browser):
    send(server, "m", [{"score": score % 7} for score in range(200)])
    browser.open(f"{site}/calibrators/m", scripts=False)
    assert "keeping its promise" in browser.each(".lead")[0]
    assert browser.each("figure td", "textContent")


def test_signing_in_to_a_private_server(server, start_serve, browser, tmp_path):
    send(server, "m", [{"score": score % 7} for score in range(200)])
    site = start_serve(server.url, "--private", *token_option(tmp_path)).url
    browser.sign_in(f"{site}/calibrators/m", "wrong")
    assert "give it as the password" in browser.each(".lead")[0]
    browser.sign_in(f"{site}/calibrators/m", TOKEN)
    assert browser.errors() == []
    assert "Threshold" in words_in_graphs(browser)
    browser.evaluate("refresh()")
    assert "keeping its promise" in browser.each(".lead")[0]


def test_behind_a_proxys_prefix(server, start_serve, browser):
    send(server, "m", [{"score": score % 7} for score in range(200)])
    serve = start_serve(server.url)

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            reply = serve.get(self.path.removeprefix("/tools/cp") if self.path.startswith("/tools/cp/") else "/none")
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(reply.text.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        home = f"http://127.0.0.1:{proxy.server_port}/tools/cp/"
        browser.open(home)
        browser.click("tbody a")
        assert "Threshold" in words_in_graphs(browser)
        browser.click("#status a")
        browser.click("header a")
        assert (browser.evaluate("location.href"), browser.errors()) == (home, [])
        proxy.shutdown()


@pytest.mark.slow
def test_no_data_yet_and_then_some_without_a_click(server, site, show, browser):
    assert "No worker has taken a calibrator here yet" in show(f"{site}/")
    send(server, "m", [])
    until(lambda: table(browser, "table"))
    assert table(browser, "table")[0][:3] == ["m", "warming", "+∞ (split)"]
    text = show(f"{site}/calibrators/m")
    for words in ("needs 9 observations, and has 0", "nothing to draw"):
        assert words in text


@pytest.mark.parametrize(
    ("settings", "event", "why"),
    [
        ({"window": 20}, {"score": "inf"}, "as when their scores are +∞"),
        ({"kind": "decision", "window": 100}, {"certainty": 0.9, "loss": 1}, "no case is acted on"),
    ],
)
@pytest.mark.slow
def test_an_infinite_threshold(settings, event, why, server, site, show, browser):
    send(server, "m", [event] * 400, **settings)
    assert why in show(f"{site}/calibrators/m")
    assert browser.each("h1 .badge") == ["stalled"]
    assert "+∞" in words_in_graphs(browser)["Threshold"]


def test_a_dead_worker(server, site, show, browser):
    send(server, "alive", [{"score": score % 7} for score in range(100)])
    send(server, "dead", [{"score": score % 7} for score in range(100)])
    server.client.hset("cpstream:{dead}:current", "heartbeat_at", time.time() - 600)
    server.client.xadd("cpstream:{dead}:events", {"score": 1})
    show(f"{site}/")
    dead, alive = table(browser, "table")
    assert (dead[:2], dead[-1], alive[:2]) == (["dead", "was ok"], "no worker is running it", ["alive", "ok"])
    show(f"{site}/calibrators/dead")
    assert browser.each("#outdated")[0].startswith("No worker has kept it current for 10 min")
    assert browser.each(".good") == []


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_an_absent_redis(how, server, start_serve, show):
    send(server, "m", [{"score": 1}])
    server.client.config_set("requirepass", "s3cret")
    site = start_serve(server.url.replace("://", "://:s3cret@")).url
    server.process.send_signal(how)
    for path in ("/", "/calibrators/m"):
        text = show(site + path)
        assert ("Redis can't be read" in text, f":{server.port}" in text, "s3cret" in text) == (True, True, False)
        assert http_get(site + path)[0] == 503


@pytest.mark.slow
def test_a_crowd_is_turned_away_rather_than_queued(server, start_serve):
    serve = start_serve(server.url)
    server.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(80) as crowd:
        replies = [crowd.submit(serve.get, f"/calibrators/m{number}") for number in range(80)]
        until(lambda: any(reply.done() and "too many pages" in reply.result().text for reply in replies))
        server.process.send_signal(signal.SIGCONT)
    assert serve.get("/").status == 200


@pytest.mark.slow
def test_pages_that_are_not_there(server, site, show):
    send(server, "m", [{"score": 1}])
    for path, status, words in [
        ("other", 404, "there is m"),
        ("%3Ci%3E", 400, "'<i>' is not 1 to 64"),
        ("m?since=soon", 400, "since: "),
        ("m?group=eu", 404, "no group 'eu'"),
        ("", 404, "nothing at this address"),
    ]:
        assert words in show(f"{site}/calibrators/{path}")
        assert http_get(f"{site}/calibrators/{path}")[0] == status


@pytest.mark.slow
def test_five_thousand_rows_of_which_two_are_damaged(server, site, browser):
    send(server, "m", [{"score": score % 7} for score in range(100)])
    pipeline = server.client.pipeline(transaction=False)
    for number in range(4999):
        for key in ("current", "lease"):
            pipeline.copy(f"cpstream:{{m}}:{key}", f"cpstream:{{m{number}}}:{key}")
        pipeline.sadd("cpstream:calibrators", f"m{number}")
    pipeline.set("cpstream:{m7}:current", "no hash")
    pipeline.hset("cpstream:{m8}:current", "recent_risk", "no number")
    pipeline.hset("cpstream:{m4000}:current", "health", "missing")
    pipeline.execute()
    browser.open(f"{site}/")
    names = browser.each("tbody th", "textContent")
    assert (len(names), names[0], browser.each(".entries b")) == (100, "m4000", ["m7", "m8"])
    assert len(http_get(f"{site}/")[1].encode()) < 100_000
    assert [http_get(f"{site}/calibrators/{name}")[0] for name in ("m7", "m8")] == [503, 503]


@pytest.mark.slow
def test_the_rights_that_the_manual_gives(server, start_serve):
    send(server, "m", [{"score": score % 7, "group": "eu"} for score in range(200)])
    manual = (ROOT / "docs/redis.md").read_text()
    rules = re.search(r"ACL SETUSER reader (.*)", manual)[1].replace("'", "").split()
    server.client.execute_command("ACL", "SETUSER", "reader", *rules)
    serve = start_serve(server.url.replace("://", "://reader:PASSWORD@"))
    page = serve.get("/calibrators/m").text
    assert ("<bdi>eu</bdi>" in page, "<figure" in page, "needs the right" in page) == (True, False, True)

    server.client.execute_command("ACL", "SETUSER", "reader", re.search(r"pages.* \| reader \| `(.*)`", manual)[1])
    until(lambda: "<figure" in serve.get("/calibrators/m").text)


@pytest.mark.slow
def test_on_a_cluster_with_a_node_away(start_server, start_worker, start_serve, browser):
    cluster = Cluster(start_server)
    names = list("abcdef")
    start_worker(cluster.url, {name: {"kind": "score"} for name in names}).ready()
    serve = start_serve(cluster.url)
    until(lambda: "6 not yet seen" in serve.get("/").text)
    assert serve.get("/calibrators/a").status == 200

    for node in cluster.nodes:
        node.client.config_set("cluster-require-full-coverage", "no")
    holders = {name: cluster.holder(f"cpstream:{{{name}}}:current") for name in names}
    away = next(node for node in holders.values() if node is not cluster.holder("cpstream:calibrators"))
    away.stop()
    until(lambda: "unreadable" in serve.get("/").text)
    browser.open(f"{serve.url}/")
    assert browser.each(".entries b") == [name for name in names if holders[name] is away]
    assert sorted(browser.each("tbody th")) == [name for name in names if holders[name] is not away]


@pytest.mark.slow
def test_the_demo_shows_an_incident_and_a_verdict_within_two_minutes(show, browser):
    deadline = time.monotonic() + 120
    with subprocess.Popen([*CPSTREAM, "demo"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            site = re.search(r"http://\S+", demo.stdout.readline())[0]

            def wait_for(page, words):
                until(lambda: words in http_get(site + page)[1], deadline - time.monotonic(), pause=1)
                show(site + page)

            wait_for("calibrators/delivery-eta", ">better<")
            assert [row[:2] for row in table(browser, "#models")] == [["v1", "live"], ["v2", "better"]]
            wait_for("calibrators/demand", "app = 5.3 and device = android")
            wait_for("calibrators/churn", "be judged")
            wait_for("", "2 in an incident")
        finally:
            demo.terminate()
        assert "'v2' is better than 'v1'" in demo.stdout.read()
    assert demo.returncode == 0


def test_what_a_producer_sent_is_shown_only_with_the_token(server, start_serve, tmp_path):
    send(server, "m", [{"score": "ann@example.com", "email": "bob@example.com", MARKUP: b"\xff\x1b"}])
    serve = start_serve(server.url, *token_option(tmp_path))
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        page = serve.get("/calibrators/m", headers).text
        assert ("not_a_number" in page, "@example.com" in page) == (True, False)
    assert '<a href="?&amp;sign-in">' in page
    assert "sign-in" not in start_serve(server.url).get("/calibrators/m").text
    assert serve.get("/calibrators/m?&sign-in").status == 401
    page = serve.get("/calibrators/m?sign-in", BEARER).text
    assert ("bob@example.com" in page, "\ufffd\\x1b" in page, "<i>" in page) == (True, True, False)
    assert "@example.com" not in serve.get("/calibrators/m").text
