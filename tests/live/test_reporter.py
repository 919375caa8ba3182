"""Which writes the reporter makes. Their effect on an API server is for the integration tests."""

import asyncio
import logging
import time
from collections import Counter

import pytest

from policysched._engine import Reason, Wait
from policysched._kube import WritePermit
from policysched._live.server.metrics import Metrics
from policysched._live.writers.dry_run import DryRun
from policysched._live.writers.messages import differ_only_in_counts
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.urgent import UrgentWork
from tests.support.objects import pod
from tests.support.world import World, decode

FULL = "0/5 nodes are available: 3 Insufficient cpu, 2 Insufficient memory."


class Surroundings:
    """Stands for both the client and the engine."""

    def __init__(self, pods):
        self.permit = WritePermit()
        self.pod = {each.uid: each for each in pods}.get
        self.writes = []

    async def request(self, method, path, body):
        self.writes.append((method, body))

    def count(self):
        return Counter(method for method, _ in self.writes)


def waiting(name, **fields):
    manifest = pod(name) | fields
    manifest["metadata"]["uid"] = f"uid-of-{name}"
    return decode(manifest)


def told(name, message, reason="Unschedulable"):
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    return waiting(name, status={"conditions": [condition]})


def report(waits, then=None):
    around = Surroundings(each.pod for each in waits)

    async def main():
        reporter = Reporter(around, around, UrgentWork())
        async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
            running = tasks.create_task(reporter.run())
            for wait in waits:
                reporter.waiting(wait)
            if then:
                await then(reporter, around)
            await reporter.drain()
            running.cancel()

    asyncio.run(main())
    return around


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (FULL, "0/120 nodes are available: 100 Insufficient memory, 20 Insufficient cpu.", True),
        (FULL, "0/5 nodes are available: 5 Insufficient cpu.", False),
        ("3 of 8 members exist", "4 of 8 members exist", True),
        ("binding to node node-7 failed", "binding to node node-8 failed", False),
        ("binding to node n7 failed", "binding to node n8 failed", False),
        ("binding to node 10.0.0.7 failed", "binding to node 11.0.0.7 failed", False),
        ("claim default/7 is not bound", "claim default/8 is not bound", False),
    ],
)
def test_a_count_is_told_from_a_digit_in_a_name(one, other, expected):
    assert differ_only_in_counts(one, other) is expected


@pytest.mark.parametrize(
    ("reason", "message", "nominated", "writes"),
    [
        (Reason.UNSCHEDULABLE, FULL, "", 0),
        (Reason.UNSCHEDULABLE, FULL.replace("5", "6").replace("3", "4"), "", 0),
        (Reason.UNSCHEDULABLE, FULL.replace("memory", "pods"), "", 1),
        (Reason.UNSCHEDULABLE, FULL, "n", 1),
        (Reason.REFUSED_BY_POLICY, FULL, "", 1),
    ],
)
def test_a_new_leader_writes_only_what_is_news(reason, message, nominated, writes):
    around = report([Wait(told("a", FULL), reason, message, nominated)])
    assert around.count() == Counter(PATCH=writes, POST=writes)


def test_reminders_for_an_inherited_backlog_are_spread_over_the_period_and_refresh_counts():
    newer = FULL.replace("5", "6")
    waits = [Wait(told(f"p{i}", FULL), Reason.UNSCHEDULABLE, newer) for i in range(5000)]

    async def remind(reporter, around):
        assert len(reporter) == 0
        for second in range(2 * 1800):  # in the second round each was told only just now
            reporter.remind(second)
            assert len(reporter) <= 2 * 20
            await reporter.drain()

    around = report(waits, remind)
    assert around.count() == {"PATCH": 5000, "POST": 5000}


def test_a_long_message_is_cut_in_the_condition_the_event_and_the_log(caplog):
    caplog.set_level(logging.INFO)
    writes = dict(report([Wait(waiting("a"), Reason.ERROR, "\x1b" * 100_000)]).writes)
    assert len(writes["PATCH"]["status"]["conditions"][0]["message"]) == 2048
    assert len(writes["POST"]["note"]) == 1024
    assert [len(each) for each in caplog.messages] == [len("default/a waits: ") + 2048]


def test_a_gang_logs_one_line_for_each_reason_and_every_member_is_told(caplog):
    caplog.set_level(logging.INFO)
    members = [waiting(f"m{i}") for i in range(8)]
    waits = [
        Wait(each, Reason.UNSCHEDULABLE, why, gang="default/g")
        for why in ("x", "y")
        for each in members
    ]
    assert report(waits).count() == {"PATCH": 8, "POST": 8}
    dry_run = DryRun(World().engine)
    for wait in waits:
        dry_run.carry_out(wait)
    assert caplog.messages == [
        f"gang default/g {verb}: {why}" for verb in ("waits", "would wait") for why in ("x", "y")
    ]


def test_a_gang_that_lacks_members_is_told_so_only_if_that_lasts():
    placed, refused, lasting = members = [waiting(name) for name in ("a", "b", "c")]

    async def move_on(reporter, around):
        assert len(reporter) == 0
        reporter.stopped_waiting(placed.uid)
        reporter.waiting(Wait(refused, Reason.UNSCHEDULABLE, FULL))
        reporter.waiting(Wait(lasting, Reason.WAITING_FOR_GANG, "2 of 3 exist"))
        assert len(reporter) == 2
        while len(around.writes) < 4:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    waits = [Wait(each, Reason.WAITING_FOR_GANG, "1 of 3 exist") for each in members]
    notes = [body.get("note") for _, body in report(waits, move_on).writes]
    assert Counter(notes) == {FULL: 1, "2 of 3 exist": 1, None: 2}


def test_the_age_of_the_oldest_untried_pod_grows_without_the_schedulers_help(monkeypatch):
    metrics = Metrics("policysched", None)

    def age(now):
        monkeypatch.setattr(time, "time", lambda: now)
        values = {each.name: each.value for family in metrics.collect() for each in family.samples}
        return values["policysched_oldest_untried_pod_age_seconds"]

    assert age(1000.0) == 0
    metrics.untried_since = 1000.0
    assert [age(1005.0), age(1090.0)] == [5, 90]
