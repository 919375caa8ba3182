"""The labels of the metrics by queue stay few, whatever names the pods give."""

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
        if each.labels.get("resource", "cpu") == "cpu"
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
