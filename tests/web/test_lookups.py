"""The server's answers are the Python client's, whether Python or Node asks."""

import json
import math
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from openapi_spec_validator import validate

from cpstream import Client, ConfigError, NotFound, Unavailable
from cpstream.web import lookups
from cpstream.web.app import build_app
from cpstream.web.service import Service
from cpstream.web.views import ROUTES
from tests.support.api import DOCUMENT, call, check, get, redis_and_serve, resolved
from tests.support.servers import free_port, until
from tests.support.storing import Owner

ODD = "us: é/&=%2F +{}"
STATUSES = {ConfigError: 400, NotFound: 404, Unavailable: 503}
INF = math.inf

# A question, and the value, source and reason that it must get, or else the status.
CASES = [
    ("m", {}, (18, "pooled", "ok")),
    ("m", {"group": ""}, (18, "pooled", "ok")),
    ("m", {"group": ODD, "method": "crc"}, (19, "group", "ok")),
    ("m", {"alpha": 1 - 0.9}, (18, "pooled", "ok")),
    *(
        case
        for group, reason in [("small", "too_little_data"), ("new", "unknown_group"), ("x" * 200, "unknown_group")]
        for case in [
            ("m", {"group": group}, (INF, "none", reason)),
            ("m", {"group": group, "default": 7, "fallback": False}, (7, "default", reason)),
            ("m", {"group": group, "default": -INF}, (-INF, "default", reason)),
            ("m", {"group": group, "default": 7, "fallback": True}, (18, "pooled", reason)),
            ("m", {"group": group, "default": 0, "fallback": True, "alpha": 1e-5}, (0, "default", reason)),
        ]
    ),
    ("m", {"model": "a:%2", "group": "small"}, (118, "group", "ok")),
    ("empty", {}, (INF, "none", "too_little_data")),
    ("infinite", {"default": 7, "fallback": True}, (INF, "pooled", "ok")),
    ("lagging", {"group": "eu"}, (118, "group", "ok")),
    ("typo", {"default": 7}, 404),
    ("m", {"model": "v9", "default": 7}, 404),
    ("m", {"method": "aci"}, 404),
    ("m", {"alpha": 0.2, "group": "new", "default": 7}, 404),
    ("dead", {"default": 7}, 503),
    ("a:b", {}, 400),
]


@pytest.fixture(scope="module")
def deployment(server_program, tmp_path_factory):
    options = "--cache-for", 0, "--timeout", 10, "--max-stale", 3600
    with (
        redis_and_serve(server_program, tmp_path_factory.mktemp("lookups"), *options) as (server, serve),
        Client(server.url, cache_for=0, timeout=10, max_stale=3600) as client,
    ):
        client.record("m", score=range(1, 20), group=["small"] * 3 + [ODD] * 16, model="v1")
        client.record("m", score=range(101, 120), group="small", model="a:%2")
        client.record("infinite", score=[INF] * 19)
        client.record("lagging", score=[*range(1, 20), *range(101, 120)], group="eu", model=["v1"] * 19 + ["v2"] * 19)
        for name in ("m", "empty", "infinite", "dead"):
            Owner(server.url, name, kind="score", alphas=[0.1, 1e-5], max_models=2, measure="absolute").catch_up()
        server.client.hset("cpstream:{dead}:current", "heartbeat_at", time.time() - 7200)

        # A promotion that one group's hash has yet to follow.
        owner = Owner(server.url, "lagging", kind="score", max_models=2).catch_up()
        before = server.client.hgetall("cpstream:{lagging}:current:eu")
        client.record("lagging", cp_promote="v2")
        owner.catch_up()
        server.client.hset("cpstream:{lagging}:current:eu", mapping=before)
        yield server, serve, client


def from_the_client(client, name, query):
    try:
        found = client.lookup(name, **query)
    except tuple(STATUSES) as error:
        return STATUSES[type(error)]
    return found.value, found.source, found.reason


def from_python(serve, name, query):
    reply = get(serve, f"/{name}/threshold", **query)
    content = reply.json()
    return (float(content["value"]), content["source"], content["reason"]) if reply.status == 200 else reply.status


def from_node(node, serve, questions):
    command = [
        node,
        Path(__file__).with_name("ask.mjs"),
        serve.url,
        json.dumps(questions).replace("-Infinity", "-1e999"),
    ]
    answers = []
    for reply in map(json.loads, subprocess.check_output(command, text=True).splitlines()):
        content = reply["content"]
        check("GET", "/v1/calibrators/NAME/threshold", reply["status"], reply["type"], content)
        is_ok = reply["status"] == 200
        answers.append((float(reply["value"]), content["source"], content["reason"]) if is_ok else reply["status"])
    return answers


@pytest.mark.parametrize(("name", "query", "expected"), CASES)
def test_a_look_up_gives_what_the_client_does(name, query, expected, deployment):
    _, serve, client = deployment
    assert from_python(serve, name, query) == from_the_client(client, name, query) == expected


def test_node_gets_the_same(deployment, program):
    assert from_node(program("node"), deployment[1], [case[:2] for case in CASES]) == [case[2] for case in CASES]


def test_a_reply_says_what_its_threshold_is_of(deployment):
    _, serve, _ = deployment
    reply = get(serve, "/m/threshold", alpha=1 - 0.9, model="a:%2")
    assert reply.json() == {
        "value": 118,
        "source": "pooled",
        "reason": "ok",
        "model": "a:%2",
        "method": "split",
        "alpha": 0.1,
        "measure": "absolute",
        "age": pytest.approx(0, abs=300),
        "lag": 0,
    }
    assert reply.headers["Cache-Control"] == "no-cache"
    assert "it has crc at 1e-05" in get(serve, "/m/threshold", method="aci").json()["detail"]


@pytest.mark.parametrize("query", [{}, {"fallback": True}, {"default": 7, "alpha": 1e-5}, {"model": "a:%2"}])
def test_all_the_thresholds_are_the_clients(query, deployment):
    _, serve, client = deployment
    content = get(serve, "/m/thresholds", **query).json()
    answers = {None: content["pooled"], **content["groups"]}
    assert {group: float(answer["value"]) for group, answer in answers.items()} == client.thresholds("m", **query)
    for group, answer in answers.items():
        assert from_the_client(client, "m", query | {"group": group})[1:] == (answer["source"], answer["reason"])


def test_the_etag_follows_the_thresholds_and_not_their_age(deployment):
    server, serve, client = deployment
    client.record("polled", score=range(19), group="eu")
    owner = Owner(server.url, "polled", kind="score").catch_up()
    first = get(serve, "/polled/thresholds")
    condition = {"If-None-Match": first.headers["ETag"]}

    server.client.hset("cpstream:{polled}:current", mapping={"heartbeat_at": time.time() - 100, "lag": 3})
    assert get(serve, "/polled/thresholds", condition).status == 304
    server.client.hset("cpstream:{polled}:current", "heartbeat_at", time.time() - 7200)
    assert get(serve, "/polled/thresholds", condition).status == 503
    client.record("polled", score=[50] * 9, group="eu")
    owner.catch_up()
    changed = get(serve, "/polled/thresholds", condition)
    assert (changed.status, changed.json()["groups"]["eu"]["value"]) == (200, 50)


@pytest.mark.parametrize("query", [{}, {"group": ODD}, {"model": "a:%2"}])
def test_the_state_is_the_clients(query, deployment):
    _, serve, client = deployment
    content = get(serve, "/m", **query).json()
    state = client.state("m", **query)
    assert content.pop("main") == "split:0.1"
    assert content.pop("age") == pytest.approx(state.age, abs=30)
    for name in ("thresholds", "risk_means", "risk_bounds", "accepted"):
        pairs = [(*key.split(":"), value) for key, value in content.pop(name).items()]
        assert {(method, float(alpha)): float(value) for method, alpha, value in pairs} == getattr(state, name)
    assert content == {name: getattr(state, name) for name in content}
    assert get(serve, "/m", group="new").status == 404


def test_the_list(deployment):
    server, serve, client = deployment
    server.client.hset("cpstream:{m}:current", "recent_risk", 0.125)
    server.client.sadd("cpstream:calibrators", "m", "dead", "unpublished")
    rows = {row.pop("name"): row for row in get(serve, "").json()["calibrators"]}
    assert rows["m"] == {
        "health": client.state("m").health,
        "threshold": 18,
        "method": "split",
        "alpha": 0.1,
        "recent_risk": 0.125,
        "age": pytest.approx(0, abs=300),
        "stale": False,
    }
    assert rows["dead"]["stale"]
    assert "unpublished" not in rows


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/m/threshold?alhpa=0.2", "no parameter 'alhpa'"),
        ("/m/thresholds?group=eu", "no parameter 'group'"),
        ("/m/threshold?group=a&group=b", "group is given twice"),
        ("/m/threshold?alpha=", "alpha must be a number"),
        ("/m/threshold?default=NaN", "default must be a number"),
        ("/m/threshold?default=undefined", "default must be a number"),
        ("/m/threshold?fallback=maybe", "true or false"),
        ("/m/threshold?group=%FF", "not UTF-8"),
        ("/m/threshold?group=" + "x" * 3000, "longer than 2048"),
        ("/m%0A/threshold", "calibrator name"),
    ],
    ids=lambda text: text[:40],
)
def test_a_question_that_could_be_misread_is_refused(path, cause, deployment):
    reply = get(deployment[1], path)
    assert (reply.status, cause in reply.json()["detail"]) == (400, True)


def test_the_document_is_valid_and_describes_the_routes(deployment):
    _, serve, client = deployment
    assert call(serve, "GET", "/openapi.json").json() == DOCUMENT
    validate(DOCUMENT)
    routes = {route.path for route in build_app(Service(client, None, "")).routes}
    assert set(DOCUMENT["paths"]) == {path for path in routes if not re.match("/$|/calibrators|/static", path)}
    for end, names in [
        ("/threshold", lookups.THRESHOLD_PARAMETERS),
        ("/thresholds", lookups.THRESHOLDS_PARAMETERS),
        ("", lookups.STATE_PARAMETERS),
        *((end, ROUTES["/v1/calibrators/{name}" + end].parameters) for end in ("/explain", "/report", "/timeline")),
    ]:
        parameters = resolved(DOCUMENT["paths"]["/v1/calibrators/{name}" + end]["get"]["parameters"])
        assert tuple(parameter["name"] for parameter in parameters if parameter["in"] == "query") == names
    assert set(DOCUMENT["components"]["schemas"]["State"]["required"]) == set(vars(client.state("m")))
    assert [call(serve, "GET", path).status for path in ("/healthz", "/readyz")] == [200, 200]
    assert serve.get("/v1/nothing").headers["Content-Type"] == "application/problem+json"


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["the worker dies", "Redis dies", "Redis hangs"])
def test_the_last_value_serves_until_max_stale(fault, server, start_worker, start_serve, program):
    worker = start_worker(server.url, {"m": {"kind": "score"}}, lease="1s").ready()
    serve = start_serve(server.url, "--cache-for", 0.05, "--max-stale", 6, "--timeout", 0.3)
    client = Client(server.url, cache_for=0.05, max_stale=6, timeout=0.3)

    def answers():
        node = from_node(program("node"), serve, [("m", {})])
        return {*node, from_python(serve, "m", {}), from_the_client(client, "m", {})}

    server.client.xadd("cpstream:{m}:events", {"batch": json.dumps({"score": list(range(1, 20))})})
    until(lambda: answers() == {(18, "pooled", "ok")})
    target = worker if fault == "the worker dies" else server
    target.process.send_signal(signal.SIGSTOP if fault == "Redis hangs" else signal.SIGKILL)
    time.sleep(0.2)
    assert answers() == {(18, "pooled", "ok")}

    ages = []
    while (reply := get(serve, "/m/threshold")).status == 200:
        ages.append(reply.json()["age"])
        time.sleep(0.02)
    assert 4 < ages[-1] <= 6
    assert "max_stale is 6" in reply.json()["detail"]
    until(lambda: answers() == {503})


@pytest.mark.slow
def test_with_redis_away_and_no_last_value(start_serve, program):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}"
    serve = start_serve(url)
    question = "m", {"default": 7}
    assert from_node(program("node"), serve, [question]) == [from_the_client(Client(url), *question)] == [503]
    replies = [get(serve, path) for path in ("", "/m", "/m/threshold", "/m/thresholds")]
    replies.append(call(serve, "GET", "/readyz"))
    assert [reply.status for reply in replies] == [503] * 5
    assert "hunter2" not in str(replies) + serve.log()


@pytest.mark.slow
def test_max_lag_and_prefix(server, start_serve):
    Owner(server.url).catch_up()
    serve = start_serve(server.url, "--max-lag", 60, "--cache-for", 0)
    assert get(serve, "/m/threshold").status == 200
    server.client.hset("cpstream:{m}:current", "lag", 61)
    assert from_python(serve, "m", {}) == from_the_client(Client(server.url, max_lag=60), "m", {}) == 503
    assert get(start_serve(server.url, "--prefix", "other"), "/m/threshold").status == 404


def test_an_error_lists_only_so_many_names(server):
    """The client keeps the error for each name that it is asked for, and a server may be asked for any."""
    server.client.sadd("cpstream:calibrators", *(f"shop-{number}" for number in range(5000)))
    with pytest.raises(NotFound, match=r"there is shop-0, .* and 4950 more$"):
        Client(server.url, timeout=10).threshold("typo")
