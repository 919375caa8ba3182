"""The longest single step in hard scenes, and what gangs and budgets add to a preemption.

Run with `python -m benchmarks.steps`, or name some scenes after it. Exits 1 if a step costs 1,000
plain decisions, or if running gangs or disruption budgets make preemptors half as costly again.
"""

import gc
import statistics
import sys
import time

from tests.support.objects import gang, manifest, node, pod
from tests.support.world import World

NODES, ZONES, RACKS, MEMBERS, PREEMPTORS, BUDGETS = 5000, 3, 300, 8, 200, 2000
MOST_DECISIONS, MOST_RATIO = 1000, 1.5
URGENT = 100
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def nodes():
    return [
        node(f"n{i}", "8", labels={"zone": f"z{i % ZONES}", "rack": f"r{i % RACKS}"})
        for i in range(NODES)
    ]


def filling(where=lambda i: True, priority=lambda i: 0, labels=lambda i: None, a_node=2):
    return [
        pod(f"f{i}-{k}", 8 // a_node, node=f"n{i}", priority=priority(i), labels=labels(i))
        for i in range(NODES)
        for k in range(a_node * where(i))
    ]


def members(name, cpu="4", **fields):
    labels = gang(name, MEMBERS) | {"app": name}
    return [pod(f"{name}-{i}", cpu, labels=labels, **fields) for i in range(MEMBERS)]


def term(name, key):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": name}}}


def spread(name, **fields):
    constraint = term(name, "zone") | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return members(name, topologySpreadConstraints=[constraint], **fields)


def affine(kind, key, **fields):
    return lambda name: members(name, affinity={kind: {REQUIRED: [term(name, key)]}}, **fields)


def urgent(make):
    return lambda name: make(name, priority=URGENT)


def first_zone_is_urgent(i):
    return URGENT * (i % ZONES == 0)


OPAQUE = """policy few {
  filter count(p in domain("zone").pods if p.labels["app"] == pod.labels["app"]) < 2
}"""
# Each is the running pods, a gang by its name, and a policy.
SCENES = {
    "full cluster": (filling, members, ""),
    "spread, one zone full": (lambda: filling(lambda i: i % ZONES == 0), spread, ""),
    "spread, one zone without victims": (
        lambda: filling(priority=first_zone_is_urgent),
        urgent(spread),
        "",
    ),
    "spread, victims everywhere": (filling, urgent(spread), ""),
    "spread, eight victims a node": (lambda: filling(a_node=8), urgent(spread), ""),
    "one member a zone": (filling, affine("podAntiAffinity", "zone", priority=URGENT), ""),
    "together, one rack has room": (
        lambda: filling(lambda i: i >= RACKS and i % RACKS != RACKS - 1),
        affine("podAffinity", "rack"),
        "",
    ),
    "victims in gangs": (
        lambda: filling(labels=lambda i: gang(f"v{i}", 2)),
        urgent(members),
        "",
    ),
    "a filter that the bound cannot see": (list, members, OPAQUE),
    "the same, with victims": (filling, urgent(members), OPAQUE),
}


def step_times(world, pods):
    engine, times = world.add(*pods).engine, []
    gc.collect()
    gc.freeze()
    while True:
        start = time.process_time()
        if engine.step() is None:
            return times
        times.append(time.process_time() - start)


def plain_decision():
    pods = [pod(f"plain-{i}", "250m", "512Mi") for i in range(1000)]
    return statistics.mean(step_times(World(*nodes()), pods))


def longest_steps(running, make_gang, policy):
    """For a first gang, which also builds the columns that it reads, and for a second."""
    world = World(*nodes(), *running(), policy=policy)
    longest = []
    for name in ("first", "second"):
        pods = make_gang(name)
        longest.append(max(step_times(world, pods)))
        world.delete(*(each["metadata"]["name"] for each in pods))
    return longest


def budget(index):
    spec = {"selector": {"matchLabels": {"app": f"a{index}"}}}
    fields = {"namespace": "default", "spec": spec, "status": {"disruptionsAllowed": 1}}
    return manifest("policy/v1", "PodDisruptionBudget", f"b{index}", **fields)


def preemptors(labels, others=()):
    world = World(*nodes(), *filling(labels=labels), *others)
    return sum(step_times(world, [pod(f"p{i}", "8", priority=URGENT) for i in range(PREEMPTORS)]))


def main(names):
    plain, missed = plain_decision(), False
    print(f"A plain decision takes {plain * 1000:.2f} ms.")
    for name in names or SCENES:
        if name in SCENES:
            first, second = (each / plain for each in longest_steps(*SCENES[name]))
            print(f"{name}: the longest step costs {first:.0f} decisions, and then {second:.0f}")
            missed |= max(first, second) >= MOST_DECISIONS
    if names and "preemptors" not in names:
        return missed

    def app(i):
        return {"app": f"a{i % BUDGETS}"}

    alone = preemptors(app)
    for name, seconds in {
        f"{NODES} gangs": preemptors(lambda i: app(i) | gang(f"v{i}", 2)),
        f"{BUDGETS} budgets": preemptors(app, map(budget, range(BUDGETS))),
    }.items():
        print(f"{PREEMPTORS} preemptors with {name}: {seconds / alone:.2f} times {alone:.2f} s")
        missed |= seconds / alone > MOST_RATIO
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
