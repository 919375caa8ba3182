"""What test files can say about queues, runtimes and time limits."""

import pytest

from policysched._files import InputError
from policysched._policytest import Coverage, load_suite

POLICY = """\
queue a { guarantee gpu 2  limit gpu 6  weight 3  halfLife 1d }
queue plain {}
policy p {
  queue by pod.labels["team"]
  protect fresh: pod.runtime < 10min
}
"""
PODS = """[
  {name: own, node: n, gpu: 2, runtime: 1h, labels: {team: a}},
  {name: extra, gpu: 1, labels: {team: a}},
  {name: loose}]"""


def load(folder, expect, pods=PODS, more="", policy=POLICY):
    (folder / "p.pol").write_text(policy)
    (folder / "p.test.yaml").write_text(
        f"version: 1\nnodes: [{{name: n, gpu: 4}}]\npods: {pods}\n{more}\n"
        f"cases: [{{name: one, expect: [{expect}]}}]"
    )
    return load_suite(folder / "p.test.yaml")


def failures(suite):
    return [(each.expected, each.got) for each in suite.cases[0].failures(suite.bundle)]


@pytest.mark.parametrize(
    ("expect", "found"),
    [
        ("{pod: own, queue: a, borrowing: false}, {pod: extra, borrowing: true}", []),
        ("{pod: own, borrowing: true}", [("own borrowing", "own guaranteed in queue a")]),
        ("{pod: extra, borrowing: false}", [("extra guaranteed", "extra borrowing in queue a")]),
        ("{pod: loose, borrowing: false}", [("loose guaranteed", "loose in no queue")]),
        ("{pod: extra, queue: b}", [("extra in queue b", "extra borrowing in queue a")]),
    ],
)
def test_a_standing_can_be_expected_of_running_and_waiting_pods(tmp_path, expect, found):
    assert failures(load(tmp_path, expect)) == found


@pytest.mark.parametrize(("limit", "expect"), [("59min", "node: n"), ("61min", "waits: true")])
def test_a_time_limit_decides_who_may_use_held_room(tmp_path, limit, expect):
    pods = f"""[
      {{name: old, node: n, gpu: 2, age: 1d, runtime: 1h, timeLimit: 2h}},
      {{name: w, replicas: 2, gpu: 2, labels: {{groupName: g, minAvailable: 2}}}},
      {{name: small, gpu: 1, timeLimit: {limit}}}]"""
    assert failures(load(tmp_path, f"{{pod: small, {expect}}}", pods, "hold: true")) == []


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pods": "[{name: own, node: n, age: 1h, runtime: 2h}]"}, "longer than its age"),
        ({"pods": "[{name: own, runtime: 2h}]"}, 'has "runtime", so it needs "node"'),
        ({"pods": "[{name: own, timeLimit: 0s}]"}, "a duration above zero"),
        ({"more": "usage: {plane: {gpu: 1}}"}, 'no queue "plane"; did you mean "plain"'),
        ({"more": "usage: {a: {gpus: 1}}"}, 'do not count "gpus"; did you mean "gpu"'),
        ({"more": "usage: {a: {gpu: lots}}"}, "'lots' is not a quantity"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, given, message):
    with pytest.raises(InputError, match=rf"p\.test\.yaml:\d+.*{message}"):
        load(tmp_path, "{pod: own, queue: a}", **given)


def test_coverage_takes_out_each_setting_of_a_queue(tmp_path):
    suite, coverage = load(tmp_path, "{pod: own, borrowing: false}"), Coverage()
    coverage.measure(suite.bundle, suite.cases)
    assert [(each.name, each.line, each.covered) for each in coverage.rules()] == [
        ("the guarantee of queue a", 1, True),
        ("the limit of queue a", 1, False),
        ("the weight of queue a", 1, False),
        ("queue plain", 2, False),
        ("p/queue#1", 4, True),
        ("p/fresh", 5, False),
    ]


TREE = """\
pool fast when node.name == "n"
pool slow when node.name == "m"
queue lab { limit gpu 8 }
queue a { parent lab  guarantee gpu 2 in fast }
queue b { guarantee gpu 1 in fast  keep gpu 1 in fast  priority 1 }
reclaim fairShare
policy p { queue by pod.labels["team"] }
"""


@pytest.mark.parametrize(
    ("expect", "found"),
    [
        ("{pod: [own, extra], queue: lab, pool: fast}", []),
        ("{pod: own, pool: slow}", [("own in pool slow", "own in pool fast")]),
        ("{pod: extra, pool: slow}", [("extra in pool slow", "extra in pool fast")]),
        ("{pod: own, queue: b}", [("own in queue b", "own guaranteed in queue a")]),
    ],
)
def test_a_pool_and_a_parent_can_be_expected(tmp_path, expect, found):
    assert failures(load(tmp_path, expect, policy=TREE)) == found


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ("{pod: own, pool: fsat}", 'no pool "fsat"; did you mean "fast"'),
        ("{pod: extra, pool: fast, waits: true}", '"pool" needs 1 or more placed pods'),
    ],
)
def test_a_pool_that_cannot_be_met_is_an_error(tmp_path, expect, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, expect, policy=TREE)


def test_a_parents_usage_is_its_childrens_unless_it_is_given(tmp_path):
    def usage(given):
        suite = load(tmp_path, "{pod: own, queue: a}", more=f"usage: {given}", policy=TREE)
        return suite.cases[0].given.usage.means["lab"]

    assert usage("{a: {gpu: 3}}") == {"gpu": 3}
    assert usage("{a: {gpu: 3}, lab: {gpu: 5}}") == {"gpu": 5}


def test_coverage_takes_out_pools_parents_and_kept_room(tmp_path):
    pods = "[{name: own, replicas: 4, gpu: 1, labels: {team: a}}]"
    expect = "{pod: own, placed: 3, queue: lab, pool: fast}"
    suite, coverage = load(tmp_path, expect, pods, policy=TREE), Coverage()
    assert failures(suite) == []
    coverage.measure(suite.bundle, suite.cases)
    assert {each.name: each.covered for each in coverage.rules()} == {
        "pool fast": True,
        "pool slow": False,
        "the limit of queue lab": False,
        "the guarantee of queue a": False,
        "the parent of queue a": True,
        "the guarantee of queue b": True,
        "the keep of queue b": True,
        "the priority of queue b": False,
        "reclaim fairShare": False,
        "p/queue#1": True,
    }
