"""`0.3.0/` has a team's view as that release's `run` wrote it, and nodes' annotations."""

import json
from pathlib import Path

import msgspec
import pytest

from policysched._kube import ConfigMap
from policysched._live.teams.stored import views_in
from policysched._model import NodeMark, Rest, Rests
from tests.support.objects import node
from tests.support.world import World, decode

SAMPLES = Path(__file__).parent / "0.3.0"
VIEW = msgspec.json.decode((SAMPLES / "queues-configmap.json").read_bytes(), type=ConfigMap)
HELD = json.loads((SAMPLES / "held-node.json").read_text())
THEIRS = {"karpenter.sh/do-not-disrupt": "true"}


def test_a_view_gives_its_queue_and_its_jobs():
    [view] = views_in(VIEW, pytest.fail)
    [queue] = view.queues
    assert (view.at.isoformat(), view.jobs_left_out) == ("2027-01-01T06:50:17+00:00", 0)
    assert (queue.name, queue.guarantee, queue.fair_share) == ("vision", {"cpu": 1}, {"cpu": 3})
    assert [(each.name, each.position) for each in queue.waiting] == [("big", 2), ("last", 3)]


def test_a_view_that_cannot_be_read_is_named_and_hides_no_other():
    others, warnings = {"new.json": '{"version": 2}', "bad.json": "{}"}, []
    assert len(views_in(ConfigMap(VIEW.metadata, VIEW.data | others), warnings.append)) == 1
    assert (
        "new.json in ConfigMap vision/policysched-policies-queues: it has version 2" in warnings[0]
    )
    assert "bad.json" in warnings[1]
    assert "it is damaged" in warnings[1]


def test_a_mark_says_what_we_added_and_the_engine_sees_only_the_rest():
    added = ("cluster-autoscaler.kubernetes.io/scale-down-disabled",)
    assert decode(HELD).mark == NodeMark(("policysched",), added)
    assert dict(decode(HELD).annotations) == THEIRS

    world = World(node("b", annotations=THEIRS))
    before = world.engine.cluster.nodes.version
    world.add(node("b", annotations=HELD["metadata"]["annotations"]))
    assert world.engine.cluster.nodes.version == before


def test_a_rest_is_read_and_rules_do_not_see_it():
    text = (SAMPLES / "rested-node.json").read_text()
    found = decode(json.loads(text))
    rest = Rest("queue vision", 1798797600, 900, "UnexpectedAdmissionError", only_gpus=True)
    assert (found.rested, dict(found.annotations)) == (Rests(("policysched",), (rest,)), {})
    for damage in (('version\\":1', 'version\\":2'), ("Resting", "Asleep"), ("[{", "")):
        assert decode(json.loads(text.replace(*damage))).rests == ()
