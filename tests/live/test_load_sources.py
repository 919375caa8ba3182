"""Polls of load against a server that misbehaves, and the settings for them."""

import asyncio
import json
from functools import partial

import pytest
from aiohttp import test_utils, web

from policysched._cli.options.given import GivenSettings
from policysched._cli.options.load import load_sources
from policysched._files import InputError, read_config
from policysched._live import LoadSources, Prometheus
from policysched._live.load.node_metrics import read_node_metrics
from policysched._live.load.prometheus import fetch_query
from policysched._live.load.reading import PollError, Source, Subject

SECRET = "very-secret-token"


def answer(kind, result):
    return json.dumps({"status": "success", "data": {"resultType": kind, "result": result}})


def vector(*pairs):
    return answer("vector", [{"metric": {"node": n}, "value": [1, value]} for n, value in pairs])


def poll(handler, timeout=30, **settings):
    """One poll of a server on loopback that answers with `handler`."""

    async def run():
        async with test_utils.RawTestServer(handler, host="127.0.0.1") as listener:
            server = Prometheus(f"http://127.0.0.1:{listener.port}", {"heat": "q"}, **settings)
            source = Source(Subject("heat"), partial(fetch_query, server, "heat"), 1, timeout)
            return await source.poll()

    return asyncio.run(run())


def replying(text, status=200):
    async def handler(request):
        return web.Response(text=text, status=status)

    return handler


def values(reading):
    return {node: value for node, (value, _) in reading.samples[0].values.items()}


@pytest.mark.parametrize(
    ("body", "kept", "saying"),
    [
        (vector(("a", "1"), ("b", "NaN")), {"a": 1}, "not a finite number: b"),
        (vector(("a", "-Inf"), ("b", "-2.5e1")), {"b": -25}, "not a finite number: a"),
        (vector(("a", "warm")), {}, "not a finite number: a"),
        (vector(("a", "1"), ("b", "2"), ("a", "3")), {"b": 2}, "several series: a; combine"),
        (answer("vector", [{"metric": {"node": "a"}, "histogram": []}]), {}, "finite number"),
        (answer("vector", [{"metric": {"host": "a"}}]), {}, 'no label "node": its labels are host'),
        (answer("scalar", [1, "1"]), {}, "it gives a scalar"),
        (answer("vector", [3]), {}, "not Prometheus's"),
        (vector(("a", "1"))[:-5], {}, "not Prometheus's"),
        ("<html>Sign in</html>", {}, "not Prometheus's"),
        ('{"x":' + "[" * 100_000, {}, "not Prometheus's"),
        (" " * (16 * 2**20 + 1), {}, "larger than 16 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_answer_costs_only_the_values_that_it_spoils(body, kept, saying):
    reading = poll(replying(body))

    assert values(reading) == kept
    assert saying in str(reading.problem)
    assert reading.has_failed == (not kept)


def test_a_query_that_matches_nothing_has_not_failed():
    reading = poll(replying(vector()))

    assert (values(reading), reading.problem) == ({}, None)


def test_an_answer_that_never_ends_is_given_up():
    async def trickle(request):
        await (response := web.StreamResponse()).prepare(request)
        while not request.transport.is_closing():
            await response.write(b" ")
            await asyncio.sleep(0.01)

    assert str(poll(trickle, timeout=0.2).problem) == "no answer came within 0.2s"


def test_the_token_is_read_for_each_poll_and_follows_no_redirect(tmp_path):
    token, seen = tmp_path / "token", []

    async def redirect(request):
        seen.append((request.path, request.headers["Authorization"]))
        return web.Response(status=307, headers={"Location": "/elsewhere"})

    for text in ("first\n", "second"):
        token.write_text(text)
        reading = poll(redirect, bearer_token_file=str(token))
        assert "answered 307: a redirect is not followed" in str(reading.problem)

    assert seen == [("/api/v1/query", "Bearer first"), ("/api/v1/query", "Bearer second")]


@pytest.mark.parametrize(
    ("content", "status", "saying"),
    [
        (SECRET, 400, "answered 400: bad header Bearer (hidden)"),
        (SECRET, 401, "answered 401: it refuses the credentials"),
        (SECRET, 502, "answered 502"),
        (f"{SECRET}\n{SECRET}", 200, "must hold a token, on one line"),
    ],
)
def test_no_message_holds_the_token(tmp_path, content, status, saying):
    (tmp_path / "token").write_text(content)
    echo = json.dumps({"errorType": "bad_data", "error": f"bad header Bearer {SECRET}"})

    problem = str(poll(replying(echo, status), bearer_token_file=str(tmp_path / "token")).problem)

    assert problem.endswith(saying)
    assert SECRET not in problem


@pytest.mark.parametrize("setting", ["bearer_token_file", "ca_file"])
def test_a_file_that_is_absent_fails_the_poll(tmp_path, setting):
    reading = poll(replying(vector(("a", "1"))), **{setting: str(tmp_path / "absent")})

    assert reading.has_failed
    assert "absent: No such file" in str(reading.problem)


def test_node_metrics_are_read_one_by_one():
    def item(name, cpu, at="1970-01-01T00:01:00Z"):
        usage = {"cpu": cpu, "memory": "2Ki"}
        return {"metadata": {"name": name}, "timestamp": at, "usage": usage}

    items = [item("a", "250000000n"), item("ahead", "2", "2999-01-01T00:00:00Z")]
    items += [item("b", "lots"), item("c", "-1"), item("d", "1", None), 7, *[item("e", "1")] * 2]

    reading = read_node_metrics(json.dumps({"items": items}).encode(), now=100)

    assert {each.metric: each.values for each in reading.samples} == {
        "cpu": {"a": (0.25, 60), "ahead": (2, 100)},
        "memory": {"a": (2048, 60), "ahead": (2048, 100)},
    }
    assert "'lots' is not a quantity" in str(reading.problem)
    with pytest.raises(PollError, match="not a list of NodeMetrics"):
        read_node_metrics(b'{"kind": "Status"}', now=100)


@pytest.fixture
def settings(tmp_path):
    def read(text):
        path = tmp_path / "config.yaml"
        path.write_text(f"apiVersion: policysched.io/v1\nkind: SchedulerConfig\n{text}")
        return load_sources(GivenSettings({}, read_config(str(path))))

    return read


def server(more="", address="https://p", queries="{heat: q}"):
    return f"prometheus:\n  address: {address}\n  queries: {queries}\n  {more}"


def test_there_is_no_prometheus_unless_one_is_named(settings, tmp_path):
    assert settings("") == LoadSources(prometheus=None)
    assert settings(server("bearerTokenFile: t", "https://p/sub/")).prometheus == Prometheus(
        "https://p/sub", {"heat": "q"}, bearer_token_file=str(tmp_path / "t")
    )


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("prometheus: {queries: {a: b}}", ':3: prometheus needs "address"'),
        (server(address="p:9090"), ":4: prometheus.address: it must be an http(s) URL"),
        (server(address="http://p:port"), ":4: prometheus.address: it must be an http(s) URL"),
        (server(address="http://a..b"), ":4: prometheus.address: it must be an http(s) URL"),
        (server(address=f"http://u:{SECRET}@p"), "it must hold no credentials"),
        (server(address="http://p/api/v1/query"), "it must end before /api/v1/query"),
        (server(queries="{}"), ":5: prometheus.queries must be a mapping from one or more names"),
        (server(queries="{heat: ' '}"), ":5: prometheus.queries.heat must be a PromQL query"),
        (server(f"bearerToken: {SECRET}"), 'did you mean "bearerTokenFile"?'),
        (server("basicAuth: {username: u}"), 'needs "passwordFile"'),
        (server("bearerTokenFile: t\n  basicAuth: {username: u, passwordFile: p}"), "not both"),
        (server("caFile: ca", "http://p"), ":6: prometheus.caFile: it has no effect"),
        (server("interval: 5min"), ":6: prometheus.interval: an interval of 300s"),
        ("nodeUsage: {interval: 0s}", ":3: nodeUsage.interval: it must be longer than zero"),
    ],
)
def test_a_mistake_in_the_settings_is_named(settings, text, saying):
    with pytest.raises(InputError) as refusal:
        settings(text)

    assert saying in str(refusal.value)
    assert SECRET not in str(refusal.value)
