"""The settings of `run` and its safeguards, which need no cluster."""

import asyncio
import logging
import socket

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from policysched._api import label_selector
from policysched._cli.options.given import GivenSettings
from policysched._cli.options.run import run_options
from policysched._cli.options.values import address, duration
from policysched._cli.render.logs import _TextFormatter
from policysched._engine import Reason, Wait
from policysched._files import InputError, read_config
from policysched._kube import WritePermit, uptime
from policysched._kube.permit import open_socket
from policysched._live import Election, FromConfigMap
from policysched._live.server.listener import Certificate
from policysched._live.server.metrics import Metrics

HEADER = "apiVersion: policysched.io/v1\nkind: SchedulerConfig\n"


@pytest.fixture
def settled(tmp_path):
    def settle_with(text, flags=None):
        path = tmp_path / "config.yaml"
        path.write_text(text)
        return run_options(GivenSettings(flags or {}, read_config(str(path))))

    return settle_with


def test_flags_win_even_when_false_or_empty_and_paths_start_at_the_file(settled, tmp_path):
    text = HEADER + (
        "policies: [missing.pol]\nnodeSelector: a=b\nholdAfter: 1m30s\nclaimAnnotated: true\n"
        "expelShare: 2.5%\nexpelCount: 3\nleaderElection: {leaderElect: true, leaseDuration: 1m}\n"
        "clientConnection: {kubeconfig: admin.conf, requestTimeout: 500ms}\n"
    )
    flags = {"--configmap": "team/rules", "--node-selector": "", "--claim-annotated": False}

    options = settled(text, flags)

    assert options.policies == FromConfigMap("team", "rules")
    assert options.election == Election("team", "policysched", lease_duration=60)
    assert (options.settings.node_selector, options.settings.claim_annotated) == (None, False)
    assert (options.settings.hold_after, options.timeouts.request) == (90, 0.5)
    assert (options.settings.expel_share, options.settings.expel_count) == (0.025, 3)
    assert options.kubeconfig == str(tmp_path / "admin.conf")


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("", "config.yaml: it is empty"),
        ("- 1", ":1: a config file must be a mapping"),
        ("dryRun: true", ":1: a config file needs apiVersion: policysched.io/v1 and kind: "),
        ("apiVersion: v1\nkind: Pod\nspec: {}", ":1: apiVersion must be policysched.io/v1"),
        (HEADER + "---\n" + HEADER, ":4: a config file holds one document"),
        (HEADER + "dryrun: true", ':3: a config file has no field "dryrun"; did you mean "dryRun"'),
        (HEADER + "7: true", 'has no field "7"'),
        (HEADER + "dryRun: maybe", ":3: dryRun must be true or false"),
        (HEADER + 'dryRun: "true"', "true or false; write true without quotes"),
        (HEADER + "logLevel: loud", ":3: logLevel must be debug or info or warning or error"),
        (HEADER + "schedulerNames: []", ":3: schedulerNames must be a list of one or more"),
        (HEADER + "policies:\n- ''", ":4: policies[0] must not be empty"),
        (HEADER + "holdAfter: 60", ":3: holdAfter must be a duration, such as"),
        (HEADER + "expelShare: 101%", ':3: expelShare: "101%" is not a percentage'),
        (HEADER + "expelShare: 0.1", ":3: expelShare must be"),
        (HEADER + "expelCount: 0", ':3: expelCount: "0" is not a whole number from 1'),
        (HEADER + "expelCount: 1.5", ":3: expelCount must be a whole number"),
        (HEADER + "gpuDrivers: ['a,b']", ':3: gpuDrivers: "a,b" is not the name of one driver'),
        (HEADER + "listen: '10259'", ':3: listen: "10259" is not HOST:PORT'),
        (HEADER + "nodeSelector: a in b", ':3: nodeSelector: "a in b" is not one of'),
        (HEADER + "configMap: a/b\npolicies: [c]", ":4: policies: give configMap or policies"),
        (HEADER + "tlsCertFile: tls.crt", ":3: tlsCertFile: give its key too"),
        (HEADER + "leaderElection:\n  retryPeriod: 0s", ":4: leaderElection.retryPeriod: it must"),
        (HEADER + "leaderElection:\n  leaseDuration: 5s", "10s must be shorter than leaseDuration"),
        (HEADER + "leaderElection:\n  retryPeriod: 6s", "at most half of renewDeadline"),
        (HEADER + "leaderElection:\n  resourceName: A/b", ":4: leaderElection.resourceName: "),
    ],
)
def test_a_wrong_config_is_refused_with_its_line(settled, text, saying):
    with pytest.raises(InputError) as refusal:
        settled(text)

    assert saying in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("pool=a", True),
        ("pool == b", False),
        ("pool!=a", False),
        ("absent!=a", True),
        ("pool in (b, a), example.com/gpus>4, !spot", True),
        ("pool notin (a,b),example.com/gpus", False),
        ("example.com/gpus<8", False),
        ("blank=,pool", True),
    ],
)
def test_selectors_read_as_in_kubectl(text, matches):
    labels = {"pool": "a", "example.com/gpus": "8", "blank": ""}

    assert label_selector(text).matches(labels) is matches


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((label_selector, each) for each in ("a,", "a=b c", "a>b", "a in (b", "!a=b", "a===b")),
        *(
            (address, each)
            for each in ("localhost", ":65536", "::1:80", "a..b:80", "a" * 64 + ":1")
        ),
        *((duration, each) for each in ("", "5", "-1s", "1d", "infs")),
    ],
)
def test_a_malformed_value_is_refused(parse, text):
    with pytest.raises(ValueError, match="not"):
        parse(text)


def test_a_missing_or_malformed_certificate_is_named(tmp_path):
    path = tmp_path / "tls.pem"
    with pytest.raises(InputError, match=r"cannot read .*tls\.pem: No such file"):
        Certificate(str(path), str(path))
    path.write_text("no certificate")
    with pytest.raises(InputError, match="are not a PEM certificate"):
        Certificate(str(path), str(path))


def test_rule_labels_are_bounded_in_number_and_length_and_stay_text():
    metrics = Metrics("policysched", None)
    for number in range(2000):
        rule = f'{number}"}} 1\nforged \x1b[2J' + "x" * 1000
        metrics.attempted([Wait(None, Reason.UNSCHEDULABLE, "", rules=(rule,))], 0.0)

    families = text_string_to_metric_families(generate_latest(metrics).decode())

    [samples] = [each.samples for each in families if each.name == "policysched_rule_rejections"]
    assert (len(samples), sum(sample.value for sample in samples)) == (501, 2000)
    assert all(each.labels["rule"].isprintable() for each in samples)
    assert max(len(each.labels["rule"]) for each in samples) == 200


def test_a_text_record_is_one_line_even_with_a_traceback():
    failure = (ValueError, ValueError("forged\nline"), None)
    record = logging.LogRecord("", logging.ERROR, "", 0, "%s", ("a\x1b[2J\rb",), failure)

    assert _TextFormatter().format(record).endswith(r"a\x1b[2J\rb\nValueError: forged\nline")


def test_nothing_is_admitted_or_sent_once_the_permit_has_lapsed():
    async def is_admitted(permit):
        admission = asyncio.ensure_future(permit.admit("/api/v1/namespaces/a/pods/b/binding"))
        await asyncio.sleep(0)
        return admission.done()

    permit = WritePermit()
    kind = (socket.AF_INET, socket.SOCK_STREAM, 0, "", ())
    with socket.create_server(("127.0.0.1", 0)) as server, open_socket(permit, kind) as connection:
        connection.connect(server.getsockname())
        assert asyncio.run(is_admitted(permit))
        assert connection.send(b"in time") == 7

        permit.deadline = uptime()

        assert not asyncio.run(is_admitted(permit))
        with pytest.raises(ConnectionAbortedError):
            connection.send(b"too late")
