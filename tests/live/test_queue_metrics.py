"""The metrics by queue count nothing twice, and have few labels whatever names pods give."""

from prometheus_client import CollectorRegistry

from policysched._live.server.queue_metrics import QueueMetrics
from tests.support.objects import node, pod
from tests.support.world import World, bundle_of

BY_TEAM = 'policy teams { queue by pod.labels["team"] }'


def member(team, **fields):
    return pod(f"{team}-{len(fields)}", "500m", labels={"team": team}, **fields)


def sampled(metrics, registry, engine):
    metrics.declare(engine.bundle.queues)
    metrics.take_sample(engine)
    return {
        (each.name.removeprefix("policysched_queue_"), each.labels["queue"]): each.value
        for family in (*metrics.collect(), *registry.collect())
        for each in family.samples
        if "queue" in each.labels and each.labels.get("resource", "cpu") == "cpu"
    }


def test_undeclared_names_and_too_many_declarations_are_added_up():
    declared = "".join(f"queue q{i} {{ guarantee cpu 2 }}\n" for i in range(300))
    policy = f'{declared}queue "*" {{ guarantee cpu 1 }}\n{BY_TEAM}'
    running = [member(team, node="n") for team in ("q0", "q298", "q299", "x", "y")]
    world = World(node("n"), *running, *map(member, ("x", "z", "q299")), policy=policy)
    registry = CollectorRegistry()
    metrics = QueueMetrics(registry)

    series = sampled(metrics, registry, world.engine)

    assert len({label for _, label in series}) == 201
    labels = ("q0", "*", "(other)")
    assert [series["requested", each] for each in labels] == [0.5, 1, 1]
    assert [series["waiting_pods", each] for each in labels] == [0, 2, 1]
    assert [series["guarantee", each] for each in labels] == [2, 3, 202]

    world.engine.set_bundle(bundle_of(f"queue q0 {{}}\n{BY_TEAM}"))
    assert {label for _, label in sampled(metrics, registry, world.engine)} == {"q0", "(other)"}


TREE = f"""
pool h100 when node.name == "h"
queue lab {{ guarantee gpu 6 in h100 }}
queue a {{ parent lab  guarantee gpu 2 in h100 }}
queue "*" {{ parent lab }}
{BY_TEAM}
"""


class Scraped:
    def __init__(self):
        pods = [
            pod(f"{team}-{at}", gpu=gpus, node=at, labels={"team": team} if team else {})
            for team, at, gpus in (("a", "h", 2), ("a", "n", 1), ("x", "h", 3), ("lab", "n", 4))
        ]
        nodes = node("h", gpu=8), node("n", gpu=8)
        outside = pod("loose", gpu=2, node="h"), pod("free", gpu=1, node="n")
        self.world = World(*nodes, *pods, *outside, policy=TREE).run()
        self._registry = CollectorRegistry()
        self._metrics = QueueMetrics(self._registry)

    def gpus(self, metric):
        """By the values of its other labels."""
        self._metrics.declare(self.world.engine.bundle.queues)
        self._metrics.take_sample(self.world.engine)
        return {
            " ".join(v for k, v in each.labels.items() if k != "resource").strip(): each.value
            for family in (*self._metrics.collect(), *self._registry.collect())
            for each in family.samples
            if each.name == f"policysched_{metric}" and each.labels.get("resource", "gpu") == "gpu"
        }


def test_departments_and_pools_have_metrics_of_their_own():
    gpus = Scraped().gpus
    assert gpus("queue_requested") == {"a": 3, "*": 3, "(other)": 4}
    assert gpus("department_requested") == {"lab": 10}
    assert gpus("queue_pool_requested") == {"a h100": 2, "* h100": 3}
    assert (gpus("queue_guarantee"), gpus("department_guarantee")) == ({"a": 2}, {"lab": 6})
    assert gpus("department_pool_guarantee") == {"lab h100": 6}
    assert gpus("queue_parent_info") == {"a lab": 1, "* lab": 1}
    assert gpus("gpus_outside_queues") == {"h100": 2, "": 1}


def test_gpu_seconds_stay_under_the_label_that_they_were_counted_under():
    scraped = Scraped()
    scraped.world.wait(10)
    first = {"a h100": 20, "a": 10, "* h100": 30, "lab": 40}
    assert scraped.gpus("queue_gpu_seconds_total") == first

    scraped.world.engine.set_bundle(bundle_of(TREE + "queue x {}"))
    scraped.world.delete("a-n", "lab-n")
    scraped.world.run().wait(5)

    assert scraped.gpus("queue_gpu_seconds_total") == first | {"a h100": 30, "x h100": 15}
