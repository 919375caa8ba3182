import pytest

from policysched._files import InputError
from policysched._policytest import Coverage, load_suite

POLICY = """policy p {
  filter open: not has(node.labels["closed"]) reason "it is closed"
  filter allowed: not has(pod.labels["banned"])
  score big: node.allocatable.memory
}
"""
HEAD = """version: 1
nodes:
  - {name: large, cpu: 2, memory: 64Gi, labels: {rack: 1.10}}
  - {name: small, cpu: 2, memory: 8Gi, labels: {rack: 1.1}}
  - {name: shut, labels: {closed: yes}}
pods:
  - {name: web, replicas: 4, cpu: 1}
  - {name: late, cpu: 1}
  - {name: banned, labels: {banned: yes}}
  - {name: running, node: shut}
cases:
  - name: one
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(case, head=HEAD, policy=POLICY):
        (tmp_path / "p.pol").write_text(policy)
        (tmp_path / "p.test.yaml").write_text(f"{head}    {case}\n", encoding="utf-8")
        return load_suite((tmp_path / "p.test.yaml").relative_to(tmp_path))

    return write_and_load


def failures(suite):
    return [found for case in suite.cases for found in case.failures(suite.bundle)]


def error_of(load, *arguments, **options):
    with pytest.raises(InputError) as raised:
        load(*arguments, **options)
    return str(raised.value)


def test_true_expectations_pass(load):
    suite = load("""expect:
      - {pod: web-0, node: large}
      - {pod: default/web, node: [large, small], counts: {large: 2, small: 2, shut: 0}}
      - {pod: web, counts: {1.10: 2, 1.1: 2}, by: rack}
      - {pod: [web-0, web-1], same: rack}
      - {pod: [web-0, web-2], different: rack}
      - {pod: [web-3, late], placed: 1, node: small, refusedBy: kubernetes/resources}
      - {pod: late, waits: Unschedulable, refusedBy: p/open, message: it is closed}
      - {pod: banned, waits: true}
      - {order: [web-0, web-3], evicted: []}""")
    assert failures(suite) == []


@pytest.mark.parametrize(
    ("expectation", "expected", "got", "why"),
    [
        ("pod: web-0, node: small", "web-0 on small", "web-0 on large", "64Gi on large and 8Gi"),
        ("pod: web-0, node: shut", "web-0 on shut", "web-0 on large", "p/open refuses shut"),
        ("pod: web, node: large", "web-2 on large", "web-2 on small, web-3", "Insufficient cpu"),
        ("pod: late, node: small", "late on small", "late waits as Unschedulable", "0/3 nodes"),
        ("pod: web-0, waits: true", "web-0 to wait", "web-0 on large", "passed p/open, p/allowed"),
        ("pod: web, placed: 3", "3 of 4 pods placed", "4 placed", "web-3 on small"),
        ("pod: web, counts: {large: 4}", "4 on large", "2 on large, 2 on small", "p/big"),
        ("pod: web, same: rack", "one rack for every pod", "web-2 on small (1.1)", "p/big"),
        ("pod: web, same: closed", "one closed for every pod", "(no closed)", "p/big"),
        ("pod: web, different: rack", "a different rack for every pod", "(1.10)", "p/big"),
        (
            "pod: banned, waits: Unschedulable",
            "banned to wait as Unschedulable",
            "Refused",
            "p/all",
        ),
        ("pod: banned, refusedBy: p/open", "banned refused by p/open", "by p/allowed", "0/3"),
        ("pod: late, message: quota", 'late to say "quota"', "another message", "it is closed"),
        ("order: [web-1, web-0]", "web-1, then web-0", "web-0, then web-1", "by priority"),
        ("order: [web, late]", "web, then late", "late waits", "0/3 nodes"),
        ("evicted: [running]", "default/running evicted", "nobody evicted", "preemption: 0/3"),
    ],
)
def test_a_false_expectation_says_expected_got_and_why(load, expectation, expected, got, why):
    [failure] = failures(load(f"expect: [{{{expectation}}}]"))
    assert (failure.place, failure.expected) == ("p.test.yaml:13", expected)
    assert got in failure.got
    assert why in failure.why


def test_an_unexpected_victim_fails_and_a_preemptors_node_is_explained(load):
    suite = load("""expect: [{evicted: []}, {pod: urgent, node: shut}]
    pods: [{name: low, node: large, memory: 64Gi}, {name: urgent, memory: 60Gi, priority: 9}]""")
    victim, node = failures(suite)
    assert victim.got == "default/low evicted for default/urgent"
    assert node.got == "urgent on large"


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("expect: [{pod: wbe, node: large}]", 'no pod "wbe"; did you mean "web"?'),
        ("expect: [{pod: web, node: lrge}]", 'no node "lrge"; did you mean "large"?'),
        ("expect: [{pod: web, counts: {lrge: 0}}]", 'no node "lrge"'),
        ("expect: [{pod: web, counts: {7: 0}, by: rack}]", 'no rack "7"'),
        ("expect: [{pod: web, different: rak}]", 'no node label "rak"'),
        ("expect: [{pod: late, refusedBy: p/big}]", 'no filter "p/big"'),
        ("expect: [{evicted: [nobody]}]", 'no pod "nobody"'),
        ("expect: [{order: [web, lat]}]", 'no pod "lat"'),
        ("expect: [{pod: web, nodes: large}]", 'no field "nodes"; did you mean "node"?'),
        ("expects: [{pod: web, node: large}]", 'no field "expects"; did you mean "expect"?'),
        ("expect: []", "must be a list of one or more expectations"),
        ("expect: [{}]", "this expects nothing"),
        ("expect: [{pod: web}]", "this expects nothing"),
        ("expect: [{pod: [], node: large}]", "must be a name or a list"),
        ("expect: [{node: large}]", 'has "node", so it needs "pod"'),
        ("expect: [{pod: web, waits: false}]", "must be true, Unschedulable"),
        ("expect: [{pod: running, node: shut}]", "running is not waiting for a node"),
        ("expect: [{pod: late, same: rack}]", '"same" needs 2 or more placed pods'),
        ("expect: [{pod: late, node: large, waits: true}]", '"node" needs 1 or more placed'),
        ("expect: [{pod: web, placed: 4, waits: true}]", '"waits" needs a pod that waits'),
        ("expect: [{pod: web, placed: 5}]", "5 pods to be placed, out of 4"),
    ],
)
def test_an_expectation_that_proves_nothing_is_an_error_at_its_line(load, case, message):
    error = error_of(load, case)
    assert error.startswith("p.test.yaml:13: ")
    assert message in error


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        ("pods: [{name: a, memory: 4GB}]", "memory: "),
        ("pods: [{name: a, cpu: -1}]", "0 or more"),
        ("pods: [{name: a, node: lrge}]", 'did you mean "large"?'),
        ("pods: [{name: a, age: 5m}]", "a duration such as"),
        ("pods: [{name: a, ready: false}]", 'so it needs "node"'),
        ("pods: [{name: a}, {name: a}]", "defined twice"),
        ("pods: [{name: a, spec: {toleration: []}}]", 'did you mean "tolerations"?'),
        ("pods: [{name: a, spec: {frobnicate: 1}}]", "frobnicate"),
        ("pods: [{name: a, cpu: 1, spec: {containers: []}}]", "set the same thing"),
        ("pods: [{name: a, cpu: 1, requests: {cpu: 2}}]", "cpu is given twice"),
        ("pods: [{name: a, labels: {x: \u201cy\u201d}}]", "curly quotes"),
        ("nodes: [{name: a, taints: [gpu]}]", "a taint such as"),
        ("objects: [{kind: Pood}]", 'did you mean "Pod"?'),
        ("objects: [{kind: List, items: []}]", "a List has no effect in a test"),
        ("now: tonight", "now must be a time"),
    ],
)
def test_a_wrong_cluster_is_an_error_at_its_line(load, scene, message):
    error = error_of(load, f"expect: [{{evicted: []}}]\n    {scene}")
    assert error.startswith("p.test.yaml:14: ")
    assert message in error


@pytest.mark.parametrize(
    ("first_line", "message"),
    [
        ("", 'a test file needs "version: 1"'),
        ("version: 2\nnovelty: 1", "version must be 1"),
        ("version: 1\npolicies: [q.pol]", "p.test.yaml:2: there is no q.pol to test"),
    ],
)
def test_a_wrong_heading_is_an_error(load, first_line, message):
    head = HEAD.replace("version: 1", first_line)
    assert message in error_of(load, "expect: [{evicted: []}]", head=head)


def test_a_case_needs_an_expectation_and_a_name_of_its_own(load):
    assert error_of(load, "pods: []") == 'p.test.yaml:12: cases[0] needs "expect"'
    twice = "expect: [{evicted: []}]\n  - {name: one, expect: [{evicted: []}]}"
    assert error_of(load, twice) == 'p.test.yaml:14: another case is named "one"'


def test_terse_keys_specs_and_whole_manifests_reach_the_engine(load):
    policy = 'policy p { filter old: node.age >= 2d or pod.owner.kind == "ReplicaSet" }'
    case = """nodes:
      - {name: tainted, age: 48h, taints: [team=ml:NoSchedule]}
      - {name: cordoned, age: 7d, spec: {unschedulable: true}}
      - {name: young, age: 47h}
    pods:
      - {name: plain}
      - {name: tolerant, tolerates: [team]}
      - {name: exact, spec: {tolerations: [{key: team, value: ml}]}}
    objects:
      - kind: Deployment
        metadata: {name: api}
        spec: {replicas: 2, template: {spec: {containers: [{name: a}]}}}
    expect:
      - {pod: plain, refusedBy: kubernetes/schedulable}
      - {pod: [tolerant, exact], node: tainted}
      - {pod: api, counts: {young: 2}}"""
    assert failures(load(case, policy=policy)) == []


def test_coverage_lists_the_rules_of_queues_and_eviction(load):
    policy = """queue "*" {}
    policy p {
      queue by pod.labels["team"]
      runsFor 1h
      protect fresh: pod.runtime < 10min
      evict -pod.runtime
      movable true
      expel late: pod.name == "late"
      filter not has(pod.labels["banned"]) wait
    }"""
    case = "expect: [{pod: banned, refusedBy: p/filter#1}, {pod: late, refusedBy: p/late}]"
    suite = load(case, policy=policy)
    coverage = Coverage()
    coverage.measure(suite.bundle, suite.cases)
    assert {rule.name: rule.covered for rule in coverage.rules()} == {
        **dict.fromkeys(["p/queue#1", "p/runsFor#1", "p/fresh", "p/evict#1"], False),
        "queue *": False,
        "p/movable#1": False,
        "p/late": True,
        "p/filter#1": True,
    }


def test_coverage_names_each_kind_of_rule_that_no_case_depends_on(load):
    policy = """policy p {
      filter node.name != "nowhere"
      filter not has(pod.labels["banned"])
      prefer idle: node.name != "nowhere"
      prefer open: node.name != "shut"
      score idle-score: node.allocatable.pods
      score small: -node.allocatable.memory
      order idle-order: pod.priority
      order late: pod.name == "late"
      gang by pod.labels["job"]
      gang by if pod.name == "web-3" then "alone" else pod.labels["none"] minAvailable
        if pod.name == "web-3" then 2 else 1
    }"""
    case = """expect:
      - {pod: banned, refusedBy: p/filter#2}
      - {pod: late, node: small}
      - {pod: web-1, node: large}
      - {pod: web-3, waits: WaitingForGang}"""
    suite = load(case, policy=policy)
    assert failures(suite) == []
    coverage = Coverage()
    coverage.measure(suite.bundle, suite.cases)
    idle = [rule.name for rule in coverage.rules() if not rule.covered]
    assert idle == ["p/filter#1", "p/idle", "p/idle-score", "p/idle-order", "p/gang#1"]


HALVES = """version: 1
nodes: [{name: a, gpu: 8}, {name: b, gpu: 8}]
pods:
  - {name: large, node: a, gpu: 4}
  - {name: small, node: b, gpu: 2, owner: Job/small}
  - {name: whole, gpu: 8}
cases:
  - name: one
"""


@pytest.mark.parametrize(
    ("expectation", "expected"),
    [
        ("moved: {small: b}", "default/small moved to b"),
        ("moved: {}", "nobody moved"),
        ("expelled: [small]", "default/small expelled"),
    ],
)
def test_a_move_that_was_not_expected_is_described(load, expectation, expected):
    suite = load(f"expect: [{{{expectation}}}]", HALVES, "policy p { movable true }")
    got = "default/small moved to a for default/whole"
    assert [(each.expected, each.got) for each in failures(suite)] == [(expected, got)]


@pytest.mark.parametrize(("moved", "noun"), [("{smal: a}", "pod"), ("{small: c}", "node")])
def test_a_move_names_a_pod_and_a_node_that_exist(load, moved, noun):
    assert f"there is no {noun}" in error_of(load, f"expect: [{{moved: {moved}}}]", HALVES)
