"""Start times, against a queueing model that has no holds and shares no code with the engine."""

import math
import random

import pytest

SHORTEST_FIRST = 'policy p { order -number(pod.labels["length"]) }'
PACK = "policy pack { score -node.free.gpu }\n"


def starts_in_the_model(jobs, nodes, rank):
    """Whenever anything happens, each waiting job in turn takes the fullest node that has room."""
    free, running, waiting, starts = [8] * nodes, [], [], {}
    coming = sorted(range(len(jobs)), key=lambda index: jobs[index][0])
    while coming or running:
        now = min([jobs[index][0] for index in coming[:1]] + [end for end, _, _ in running])
        for entry in [each for each in running if each[0] == now]:
            running.remove(entry)
            free[entry[1]] += entry[2]
        while coming and jobs[coming[0]][0] == now:
            waiting.append(coming.pop(0))
        for index in sorted(waiting, key=lambda index: (rank(jobs[index]), jobs[index][0], index)):
            _, duration, gpus = jobs[index]
            if fitting := [at for at in range(nodes) if free[at] >= gpus]:
                at = min(fitting, key=free.__getitem__)
                free[at] -= gpus
                running.append((now + duration, at, gpus))
                waiting.remove(index)
                starts[index] = now
    return [starts[index] for index in range(len(jobs))]


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize(
    ("policy", "rank"),
    [
        pytest.param("", lambda job: 0, id="first come"),
        pytest.param(SHORTEST_FIRST, lambda job: job[1], id="shortest first"),
    ],
)
def test_every_job_starts_when_the_model_says(play, policy, rank, nodes):
    waited = 0
    for seed in range(4):
        draw = random.Random(seed)
        jobs = [
            (draw.randrange(0, 9000 // nodes, 10), draw.randrange(10, 600, 10), draw.randint(1, 8))
            for _ in range(60)
        ]
        rows = (f"{submit},{duration},{gpus},{duration}" for submit, duration, gpus in jobs)
        settings = {"policy": PACK + policy, "nodes": nodes, "hold_after": math.inf}
        run = play("submit,duration,gpu,label.length", *rows, **settings)
        assert [job.start for job in run.jobs] == starts_in_the_model(jobs, nodes, rank), seed
        waited += sum(job.wait > 0 for job in run.jobs)
    assert waited > 100
