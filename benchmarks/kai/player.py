"""Plays a scenario until it comes to rest, and compares the end with KAI's."""

import json
from collections import Counter, defaultdict

from benchmarks.kai import translation
from policysched._engine import Bind, Evict, Fault
from policysched._simulator import SimulatedCluster
from tests.support.world import START, bundle_of, decode

MOST_ROUNDS = 30
_RUNS = ("Running", "Binding", "Pipelined")


class RestlessError(Exception):
    pass


def play(scenario):
    """How many pods of each job run in the end. A round takes a second."""
    is_whole_cycle = scenario["all_actions"]
    may_preempt = is_whole_cycle or scenario["action"] != "allocate"
    tasks = {
        f"{job['name']}-{index}": (job, task)
        for job in scenario["jobs"]
        for index, task in enumerate(job["tasks"])
    }
    pods = [translation.first_pod(name, *each, may_preempt) for name, each in tasks.items()]
    objects = list(map(decode, translation.nodes(scenario) + pods))
    cluster = SimulatedCluster(bundle_of(translation.policy(scenario)), objects, START)
    releasing = [name for name, (_, task) in tasks.items() if task["state"] == "Releasing"]

    for second in range(1, MOST_ROUNDS + 1):
        victims, has_changed = [], bool(releasing)
        for decision in cluster.schedule():
            if isinstance(decision, Fault):
                raise decision.error
            victims += decision.victims if isinstance(decision, Evict) else ()
            has_changed |= isinstance(decision, Bind | Evict)
        if not has_changed:
            return Counter(
                job["name"]
                for name, (job, task) in tasks.items()
                if cluster.engine.cluster.placed(name) and not translation.is_ending(task)
            )
        cluster.engine.advance(START + second)
        while releasing:
            cluster.remove(releasing.pop())
        for victim in victims:
            job, task = tasks[victim.pod.name]
            if not translation.is_ending(task):
                name = f"{victim.pod.name}-again"
                tasks[name] = job, task
                again = translation.waiting_pod(name, job, task, is_whole_cycle, START + second)
                cluster.create([decode(again)])
    raise RestlessError(f"pods are still placed or evicted after {MOST_ROUNDS} rounds")


def differences(scenario, running):
    """A line for each set of like jobs that did not end as in KAI."""
    alike = defaultdict(list)
    for job in scenario["jobs"]:
        alike[_likeness(job)].append(job)
    lines = []
    for jobs in alike.values():
        ours, theirs = [running[job["name"]] for job in jobs], list(map(_expected, jobs))
        if not _can_pair(ours, theirs):
            lines.append(
                f"{', '.join(job['name'] for job in jobs)} of {jobs[0]['queue']}: "
                f"{', '.join(map(str, ours))} running, and in KAI {', '.join(map(_worded, theirs))}"
            )
    return lines


def _likeness(job):
    """Jobs are alike if they ask for the same and begin in the same state, on whatever nodes."""
    tasks = [(each["state"], each.get("gpu"), each.get("only_on")) for each in job["tasks"]]
    asked = {key: value for key, value in job.items() if key not in ("name", "age", "tasks")}
    return json.dumps([asked, sorted(map(str, tasks))], sort_keys=True)


def _expected(job):
    """The numbers of running pods that agree. A task with no `expect` may run or not."""
    least = sum(task.get("expect") in _RUNS for task in job["tasks"])
    return range(least, least + sum("expect" not in task for task in job["tasks"]) + 1)


def _can_pair(counts, ranges):
    left = sorted(counts)
    for allowed in sorted(ranges, key=max):
        if (count := next((each for each in left if each in allowed), None)) is None:
            return False
        left.remove(count)
    return True


def _worded(allowed):
    return f"{allowed[0]} to {allowed[-1]}" if allowed[1:] else str(allowed[0])
