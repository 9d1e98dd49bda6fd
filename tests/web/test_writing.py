"""What gets into a stream over HTTP, and what never does."""

import base64
import gzip
import json
import re
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from cpstream import Client
from cpstream.schema import EVENT_FIELDS, MAX_NESTING
from cpstream.web.writing import MAX_BODY_BYTES, MAX_BRACKETS, MAX_EVENTS, MAX_FIELDS
from tests.support.api import BEARER, TOKEN, call, get, post, redis_and_serve, token_option
from tests.support.servers import until
from tests.support.storing import Owner
from tests.support.workers import ROOT, toml

SETTINGS = {
    "plain": {"max_models": 2},
    "weighed": {"max_models": 2, "max_weight": 2},
    "renamed": {"fields": {"reset": "flush", "cp_promote": "ship", "cp_reset_group": "wipe", "batch": "rows"}},
    "paths": {
        "max_models": 2,
        "fields": {"reset": "meta.flags.0", "cp_promote": "meta.next", "cp_reset_group": "meta.wipe"},
    },
    "payload": {"max_models": 2, "payload": "message", "fields": {"reset": "result.again"}},
    "disguised": {"fields": {"reset": "group"}},
    "foreign": {"stream": "theirs"},
}
COMMANDS = ["reset", "cp_segments", "cp_promote", "cp_reset_group", "cp_yet_to_be_invented"]
GOOD = {"loss": 0.5}


def basic(password):
    return {"Authorization": "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()}


@pytest.fixture(scope="module")
def shared(server_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("writing")
    (folder / "cpstream.toml").write_text(toml({"shop-*": {"fields": {"reset": "flush"}}, "away": {"stream": "s"}}))
    options = *token_option(folder), "--config", folder / "cpstream.toml", "--timeout", 10
    with redis_and_serve(server_program, folder, *options) as (server, serve):
        for name, settings in SETTINGS.items():
            Owner(server.url, name, **settings).catch_up()
        yield server, serve


@pytest.fixture
def refusal(shared):
    """Posts, checks that Redis ran no XADD, and returns the status with its reason."""
    server, serve = shared

    def attempt(*arguments, **options):
        server.client.config_resetstat()
        reply = post(serve, *arguments, **options)
        assert "cmdstat_xadd" not in server.client.info("commandstats")
        return f"{reply.status} {reply.json()['detail']}"

    return attempt


def test_events_count_as_the_clients_do(shared):
    server, serve = shared
    owners = [Owner(server.url, name, kind="score").catch_up() for name in ("posted", "recorded")]
    events = [{"y_true": n, "y_pred": 0.5, "group": n % 2, "scale": None} for n in range(40)]
    events += [{"score": 0.75, "group": "reset", "cp_warm": True}, {"score": "Infinity"}]
    ids = post(serve, "posted", events[0]).json()["ids"] + post(serve, "posted", events[1:]).json()["ids"]
    assert ids == [stream_id for stream_id, _ in server.client.xrange("cpstream:{posted}:events")]

    with Client(server.url, timeout=10) as client:
        for event in events:
            client.record("recorded", **event)
        for owner in owners:
            owner.catch_up()
        assert client.thresholds("posted") == client.thresholds("recorded")
        assert (client.state("posted").n, client.state("posted", 1).n) == (42, 20)


def test_payloads_batches_and_bad_values_are_left_to_the_worker(shared):
    server, serve = shared
    owner = Owner(server.url, "mixed", payload="message", fields={"loss": "out.err"}).catch_up()
    events = [
        {"message": {"out": {"err": 0.5}}},
        {"batch": {"loss": [0.1, 0.2]}},
        {"loss": "high"},
        {"\ud800": "\ud800"},
    ]
    assert post(serve, "mixed", events).status == 202
    assert post(serve, "mixed", b'\xef\xbb\xbf{"loss": 0, "id": 100000000000000000001}').status == 202
    assert server.client.xrevrange("cpstream:{mixed}:events", count=1)[0][1]["id"] == "100000000000000000001"
    assert post(serve, "mixed", []).json() == {"ids": []}
    owner.catch_up()
    assert server.client.hmget("cpstream:{mixed}:current", "n", "rejected") == ["4", "2"]


@pytest.mark.parametrize(
    "header",
    [
        None,
        "Bearer",
        "Bearer wrong",
        f"Bearer {TOKEN}x",
        f"Bearer {TOKEN[:-1]}",
        "Bearer é",
        TOKEN,
        *basic(TOKEN).values(),
    ],
)
def test_nothing_is_written_without_the_token(header, refusal):
    said = refusal("plain", GOOD, {"Authorization": header} if header else {})
    assert said.startswith("401")
    assert TOKEN not in said


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_is_refused_in_any_case_and_packing(command, refusal):
    for name in (command, command.upper(), f" {command.title().replace('_', '-')}"):
        for calibrator, event in [
            ("plain", {name: "1"}),
            ("plain", {"batch": {name: [None, "1"], "loss": [0, 0]}}),
            ("plain", {"batch": json.dumps({name: "1"})}),
            ("renamed", {"rows": {name: ["1"]}}),
            ("payload", {"message": {name: "1"}}),
            ("payload", {"message": json.dumps({"batch": json.dumps({name: ["1"]})})}),
        ]:
            assert re.match("400 event 1 .* not taken over HTTP", refusal(calibrator, [GOOD, event]))


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("plain", b'{"r\\u0065set": 1}'),
        ("plain", b'{"reset": 1, "reset": null}'),
        ("renamed", {"flush": True}),
        ("renamed", {"FLUSH": True}),
        ("renamed", {"ship": "v2"}),
        ("renamed", {"rows": {"ship": ["v2"]}}),
        ("paths", {"meta": {"flags": [1]}}),
        ("paths", {"meta": json.dumps({"flags": "[true]"})}),
        ("renamed", {"wipe": "eu"}),
        ("paths", {"meta": {"wipe": "eu"}}),
        ("paths", {"meta.flags": [1]}),
        ("paths", {"batch": {"meta": [{}, {"next": "v2"}]}}),
        ("payload", {"message": {"result": {"again": 1}}}),
        ("disguised", {"group": 1}),
        ("shop-1", {"flush": 1}),
    ],
)
def test_a_command_is_refused_under_the_calibrators_own_names(name, event, refusal):
    assert re.match("400 .* not taken over HTTP", refusal(name, event))


def test_only_commands_are_refused(shared):
    _, serve = shared
    taken = [name for name in EVENT_FIELDS if post(serve, "weighed", [GOOD, {name: "1"}]).status == 202]
    assert taken == [name for name in EVENT_FIELDS if name not in COMMANDS]


def test_new_settings_count_at_once(shared, refusal):
    server, serve = shared
    Owner(server.url, "changing").catch_up()
    assert post(serve, "changing", {"loss": 0, "flush": 1}).status == 202
    Owner(server.url, "changing", fields={"reset": "flush"}).catch_up()
    assert refusal("changing", {"loss": 0, "flush": 1}).startswith("400")
    server.client.delete("cpstream:{changing}:state")
    assert refusal("changing", GOOD).startswith("503 the stored settings")


def test_only_known_calibrators_take_events(shared, refusal):
    assert post(shared[1], "shop-1", GOOD).status == 202
    assert refusal("misspelt", GOOD).startswith("404 no worker has taken 'misspelt'")
    assert refusal("foreign", GOOD).startswith("400 foreign reads the stream")
    assert refusal("away", GOOD).startswith("400 away reads the stream")


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"", "400 the body is not JSON"),
        (b"loss=0.5", "400 the body is not JSON"),
        (b'{"group": "\xff"}', "400 the body is not JSON"),
        (b'{"loss": ' + b"9" * 5000 + b"}", "400 the body is not JSON"),
        (b"0.5", "400 event 0 is not a JSON object"),
        (b'[{"loss": 0}, {}]', "400 event 1 is not a JSON object"),
        (b'{"a":' * (MAX_NESTING + 1) + b"0" + b"}" * (MAX_NESTING + 1), "400 the body is nested"),
        (b"[" * 400_000, "400 the body is nested"),
        (b"[" + b"{}," * MAX_BRACKETS + b"{}]", "413 the body has more than 500000 objects"),
        (b"[" + b'{"loss":0},' * MAX_EVENTS + b'{"loss":0}]', "413 the body has more than 100000 events"),
        (json.dumps([{"batch": {"loss": [0] * 10_000}}] * 11), "413 the body has more than 100000 events"),
        (json.dumps(dict.fromkeys(range(MAX_FIELDS + 1), 0)), "413 event 0 has more than 10000 fields"),
        (b" " * MAX_BODY_BYTES + b"[]", "413 the body is longer"),
        ((b" " * (1 << 20),) * 9, "413 the body is longer"),  # in chunks, with no length ahead
    ],
    ids=lambda value: repr(value[:1] if isinstance(value, tuple) else value)[:30],
)
def test_a_bad_body_writes_nothing(body, said, refusal):
    assert refusal("plain", body).startswith(said)


def test_a_body_at_the_limits_is_taken(shared):
    deepest = b'{"loss":0,"a":' * MAX_NESTING + b"0" + b"}" * MAX_NESTING
    for _ in range(3):  # more in all than may be held at once
        assert post(shared[1], "plain", deepest.ljust(MAX_BODY_BYTES)).status == 202


@pytest.mark.slow
def test_writing_is_off_without_a_token_file(server, start_serve):
    Owner(server.url).catch_up()
    serve = start_serve(server.url)
    for headers in ({}, BEARER, {"Authorization": "Bearer "}):
        reply = post(serve, "m", GOOD, headers)
        assert (reply.status, "no --token-file" in reply.text) == (401, True)
    assert not server.client.exists("cpstream:{m}:events")


@pytest.mark.slow
def test_private_covers_every_route_but_the_probes(server, start_serve, tmp_path):
    Owner(server.url).catch_up()
    serve = start_serve(server.url, *token_option(tmp_path), "--private")
    for path in ("", "/m", "/m/threshold", "/m/thresholds"):
        statuses = [get(serve, path, headers).status for headers in ({}, basic("wrong"), BEARER, basic(TOKEN))]
        assert statuses == [401, 401, 200, 200]
    for path in ("/", "/calibrators/m", "/openapi.json", "/healthz/../v1/calibrators", f"/?access_token={TOKEN}"):
        assert serve.get(path, {"Authorization": "Basic é"}).status == 401
    assert 'Basic realm="cpstream"' in serve.get("/").headers.get_all("WWW-Authenticate")
    assert [serve.get(path).status for path in ("/healthz", "/readyz")] == [200, 200]

    server.stop()
    reply = call(serve, "GET", "/readyz")
    assert (reply.status, str(server.port) in reply.text) == (503, False)
    serve.stop()
    assert TOKEN not in serve.log()


@pytest.mark.slow
def test_a_failed_write_says_whether_it_may_have_landed(server, proxy, start_serve, tmp_path):
    Owner(server.url).catch_up()
    serve = start_serve(proxy.url, *token_option(tmp_path), "--timeout", 2)
    proxy.lose_reply_to = b"XADD"
    assert post(serve, "m", GOOD).status == 504
    server.process.send_signal(signal.SIGSTOP)
    assert post(serve, "m", GOOD).status == 503
    server.process.send_signal(signal.SIGCONT)
    server.client.config_set("maxmemory", 1)
    assert post(serve, "m", GOOD).status == 503
    assert server.client.xlen("cpstream:{m}:events") == 1


@pytest.mark.slow
def test_the_documented_rights_are_enough(server, start_serve, tmp_path):
    Owner(server.url).catch_up()
    [rule] = re.findall(r"^ACL SETUSER reader (.*)$", (ROOT / "docs/redis.md").read_text(), re.MULTILINE)
    server.client.execute_command("ACL", "SETUSER", "reader", *shlex.split(rule))
    serve = start_serve(server.url.replace("://", "://reader:PASSWORD@"), *token_option(tmp_path), "--timeout", 10)
    assert {get(serve, path).status for path in ("", "/m", "/m/threshold", "/m/thresholds")} == {200}
    assert (serve.get("/readyz").status, post(serve, "m", GOOD).status) == (200, 503)

    [more] = re.findall(r"`(\+xadd .*?)`", (ROOT / "docs/http.md").read_text())
    server.client.execute_command("ACL", "SETUSER", "reader", *shlex.split(more))
    assert post(serve, "m", GOOD).status == 202


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_json_lines_plain_or_compressed(shared, encode):
    headers = BEARER | ({"Content-Encoding": "gzip"} if encode is gzip.compress else {})
    assert len(post(shared[1], "plain", encode(b'{"loss": 0}\r\n\r\n{"loss": 1}\n'), headers).json()["ids"]) == 2


def test_a_body_that_inflates_past_the_limit(shared, refusal):
    before = shared[1].memory()
    bomb = gzip.compress(b" " * 2**20) * 2000
    assert refusal("plain", bomb, BEARER | {"Content-Encoding": "gzip"}).startswith("413")
    assert shared[1].memory() - before < 8 * MAX_BODY_BYTES
    assert refusal("plain", b"{}", BEARER | {"Content-Encoding": "gzip"}).startswith("400 the body is not whole gzip")
    assert refusal("plain", b"{}", BEARER | {"Content-Encoding": "br"}).startswith("415")


def test_events_that_would_all_be_rejected_or_misread(refusal):
    assert refusal("plain", [{"score": 1}] * 2).startswith("400 no event can be used. The first is no_value")
    assert "max_weight" in refusal("plain", [GOOD, GOOD | {"weight": 2}])
    assert "classes" in refusal("plain", [GOOD, {"probs": [0.5, 0.5], "y_true": 2}])


def test_a_long_body_gets_its_refusal_though_the_connection_closes(refusal):
    assert refusal("plain", b" " * 9_000_000, BEARER | {"Connection": "close"}).startswith("413")


@pytest.mark.slow
def test_requests_in_flight_get_a_true_answer_when_the_server_stops(server, start_serve, tmp_path):
    Owner(server.url).catch_up()
    serve = start_serve(server.url, *token_option(tmp_path), "--timeout", 10)
    body = json.dumps([GOOD] * MAX_EVENTS).encode()
    with ThreadPoolExecutor(4) as pool:
        posts = [pool.submit(post, serve, "m", body) for _ in range(4)]
        until(lambda: server.client.xlen("cpstream:{m}:events"), pause=0.001)
        serve.stop()
    statuses = [one.result().status for one in posts]
    assert set(statuses) <= {202, 503, 504}
    written = server.client.xlen("cpstream:{m}:events") / MAX_EVENTS
    assert statuses.count(202) <= written <= statuses.count(202) + statuses.count(504)
