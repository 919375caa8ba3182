"""What a finished pod costs on a full cluster with a backlog: the engine alone, on a made-up clock.

Run with `python -m benchmarks.backlog`. Exits 1 if ten times the backlog costs more than twice the
CPU for each finished pod, if a finished pod causes three Wait decisions or more, if one call of the
engine costs 1,000 plain decisions, if freed GPUs do not go to the backlog, or if a pod is evicted.
"""

import argparse
import gc
import sys
import time
from datetime import UTC, datetime

from benchmarks import clusters
from benchmarks.full_cluster import BACKLOGS, FINISHED_A_SECOND, FullCluster
from policysched._engine import Bind, Engine, Evict, Fault, Settings, Wait
from policysched._model import KINDS
from tests.support.invariants import overcommitted
from tests.support.world import START, bundle_of

MOST_GROWTH, MOST_WAITS, LONGEST_STEP = 2, 3, 1000
PLAIN_DECISIONS, PROBES = 300, 20
WARM_UP = 16  # finished pods that are not measured


class OverBudgetError(Exception):
    pass


class Run:
    """Counts only the CPU time that is spent inside the engine."""

    def __init__(self, cluster, policy, pods, budget):
        self.cpu = self.longest = self.waits = self.victims = self.finished = 0
        self.now = START
        self.engine = Engine(bundle_of(policy), Settings(), self.now)
        self._budget = budget
        self._nodes, self._pods, self._uids = cluster.nodes(), {}, {}
        self._finishing = cluster.finishing()
        for manifest in (*cluster.namespaces(), *self._nodes, *cluster.running(), *pods):
            self.engine.upsert(self._decode(manifest))
        gc.collect()
        gc.freeze()

    def create(self, pod):
        self._timed(self.engine.upsert, self._decode(pod))

    def finish_one(self):
        name = self._finishing[self.finished]["metadata"]["name"]
        self.finished += 1
        del self._pods[name]
        self._timed(self.engine.remove, "Pod", self._uids[name])

    def advance(self, seconds):
        self.now += seconds
        self._timed(self.engine.advance, self.now)

    def decide(self, until=lambda: False):
        def step():
            decisions = self.engine.step()
            return self.engine.reword() if decisions is None else decisions

        while not until() and (decisions := self._timed(step)) is not None:
            for decision in decisions:
                match decision:
                    case Bind(placements):
                        for placed in placements:
                            pod = self._pods[placed.pod.name]
                            self.create(pod | {"spec": pod["spec"] | {"nodeName": placed.node}})
                    case Evict(victims):
                        self.victims += len(victims)
                    case Wait():
                        self.waits += 1
                    case Fault(_, error):
                        raise error

    def churn(self, count):
        for _ in range(count):
            self.advance(1 / FINISHED_A_SECOND)
            self.finish_one()
            self.decide()

    def probe(self, pod):
        """The CPU time from a pod's finishing to the bind of a probe that came just after."""
        name, before = pod["metadata"]["name"], self.cpu
        self.advance(1 / FINISHED_A_SECOND)
        self.finish_one()
        self.create(pod)
        self.decide(until=lambda: self.is_bound(name))
        assert self.is_bound(name), f"{name} fits, and waits"
        spent = self.cpu - before
        self.decide()
        return spent

    def is_bound(self, name):
        return "nodeName" in self._pods[name]["spec"]

    def overcommitted(self):
        return overcommitted(self._nodes, [p for n, p in self._pods.items() if self.is_bound(n)])

    def _decode(self, manifest):
        if manifest["kind"] != "Pod":
            return KINDS[manifest["kind"]].decode(clusters.as_served(manifest))
        metadata = {"creationTimestamp": datetime.fromtimestamp(self.now, UTC).isoformat()}
        manifest = manifest | {"metadata": metadata | manifest["metadata"]}
        pod = KINDS["Pod"].decode(clusters.as_served(manifest))
        self._pods[pod.name], self._uids[pod.name] = manifest, pod.uid
        return pod

    def _timed(self, call, *arguments):
        if self.cpu > self._budget:
            raise OverBudgetError(
                f"over {self._budget:g} CPU seconds, with {self.finished} pods finished"
            )
        start = time.process_time()
        result = call(*arguments)
        spent = time.process_time() - start
        self.cpu += spent
        self.longest = max(self.longest, spent)
        return result


def plain_decision(cluster):
    run = Run(cluster, "", map(cluster.probe, range(PLAIN_DECISIONS)), float("inf"))
    start = time.process_time()
    steps = list(iter(run.engine.step, None))
    seconds = time.process_time() - start
    assert sum(isinstance(each, Bind) for step in steps for each in step) == PLAIN_DECISIONS
    return seconds / PLAIN_DECISIONS


def measure(cluster, backlog, share, finished, budget):
    """The figures, and what is wrong with the placements."""
    pods = backlog.pods(cluster, share)
    run = Run(cluster, backlog.make_policy(cluster), pods, budget)
    run.decide()
    run.advance(Settings().hold_after + 1)
    run.decide()
    faults = ["no gang holds room"] if backlog.members > 1 and not run.engine.holders() else []
    first_pass = run.cpu

    run.churn(WARM_UP)
    cpu, waits = run.cpu, run.waits
    run.churn(finished)
    cpu, waits = run.cpu - cpu, run.waits - waits
    slowest_probe = max(run.probe(cluster.probe(index)) for index in range(PROBES))
    for _ in range(5):  # for whatever the engine has put off
        run.advance(1)
        run.decide()

    started = list(filter(run.is_bound, (pod["metadata"]["name"] for pod in pods)))
    faults += [*run.overcommitted(), backlog.misplaced(len(pods), started, run.finished)]
    faults.append(run.victims and f"{run.victims} pods were evicted")
    figures = {
        "pods": len(pods),
        "first pass": first_pass,
        "cpu": cpu / finished,
        "waits": waits / finished,
        "probe": slowest_probe,
        "longest": run.longest,
    }
    return figures, list(filter(None, faults))


def report(cluster, name, decision, finished, budget):
    """Prints a row for each size of the backlog. Returns whether a target was missed."""
    backlog, smaller, missed = BACKLOGS[name], None, False
    for share in (0.1, 1) if backlog.groups else (1,):
        gc.unfreeze()
        try:
            figures, faults = measure(cluster, backlog, share, finished, budget)
        except OverBudgetError as error:
            print(f"| {name} | {len(backlog.pods(cluster, share)):,} |{' |' * 6} {error} |")
            return True
        growth = smaller and figures["cpu"] / smaller["cpu"]
        longest = figures["longest"] / decision
        limits = {
            "growth": growth and growth > MOST_GROWTH,
            "Waits": figures["waits"] >= MOST_WAITS,
            "longest step": longest >= LONGEST_STEP,
        }
        faults += [what for what, is_over in limits.items() if is_over]
        print(
            f"| {name} | {figures['pods']:,} | {figures['first pass']:.2f} "
            f"| {figures['cpu'] * 1000:.2f} | {f'{growth:.2f}' if growth else ''} "
            f"| {figures['waits']:.2f} | {figures['probe'] * 1000:.2f} | {longest:,.0f} "
            f"| {'; '.join(faults)} |",
            flush=True,
        )
        smaller, missed = figures, missed or bool(faults)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BACKLOGS, default=list(BACKLOGS))
    parser.add_argument("--scale", type=float, default=1, help="shrinks the cluster and backlog")
    parser.add_argument("--finished", type=int, help="how many pods to measure; 200 at full scale")
    parser.add_argument("--budget", type=float, default=30, help="the CPU seconds a row may take")
    arguments = parser.parse_args()
    cluster = FullCluster(arguments.scale)
    finished = arguments.finished or max(cluster.scaled(200), 24)
    if (needed := WARM_UP + finished + PROBES) > (available := len(cluster.finishing())):
        parser.error(f"{needed} pods must finish, and at this scale only {available} can")

    decision = plain_decision(cluster)
    print(f"A plain decision takes {decision * 1000:.3f} ms.\n")
    print(
        "| Backlog | Pods | First pass, s | CPU a finished pod, ms | Growth | Waits a finished pod "
        "| Slowest probe, ms | Longest step, in plain decisions | Missed |"
    )
    print(f"|---|{'--:|' * 7}---|", flush=True)
    misses = [report(cluster, n, decision, finished, arguments.budget) for n in arguments.only]
    return any(misses)


if __name__ == "__main__":
    sys.exit(main())
