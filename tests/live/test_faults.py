import json

import pytest

from policysched._cli.render.logs import _JsonFormatter, _TextFormatter
from policysched._engine import Fault
from policysched._live.writers.faults import FaultLog
from tests.support.objects import pod
from tests.support.world import decode


def look_up(key):
    return {}[key]


def divide(_):
    return 1 / 0


def fault_in(function, name):
    with pytest.raises((KeyError, ZeroDivisionError)) as raised:
        function(name)
    return Fault(decode(pod(name)), raised.value)


def test_a_fault_is_logged_on_one_line_with_its_traceback_in_both_formats(caplog):
    FaultLog().report(fault_in(look_up, "a"))
    (record,) = caplog.records
    for line in (
        _TextFormatter().format(record),
        json.loads(_JsonFormatter().format(record))["message"],
    ):
        assert "\n" not in line
        assert "internal error for pod default/a" in line
        assert "in look_up" in line
        assert line.endswith("KeyError: 'a'")


def test_one_traceback_is_logged_once_a_minute_and_hides_no_other(caplog):
    now = 0.0
    faults = FaultLog(lambda: now)
    for now, function in [(0, look_up), (30, look_up), (31, divide), (59, look_up), (61, look_up)]:
        faults.report(fault_in(function, f"at-{now}"))
    assert [record.args[0] for record in caplog.records] == [
        "default/at-0",
        "default/at-31",
        "default/at-61",
    ]
