"""A site's pods come, run and go, and an engine is told of it."""

import dataclasses
import functools
import itertools
import math
from collections import Counter, defaultdict
from datetime import UTC, datetime

from policysched._engine import Bind, Engine, Evict, Fault, Settings, Wait
from tests.support import objects
from tests.support.controlled import UNREACHABLE
from tests.support.teams.model import RESOURCES
from tests.support.world import bundle_of, decode

HALF_LIFE = 600
RULES = """
policy times {
  runsFor duration(pod.annotations["time-limit"])
  protect pod.runtime < duration(pod.annotations["protected-for"]) ?? 0s
}
"""
BY_PREEMPTOR = """
policy feuds { protect (pod.annotations["protected-from"] ?? "nobody") == (preemptor.queue ?? "") }
"""
QUEUE_BY = 'policy teams { queue by pod.labels["team"] }\n'
NO_NAMES = """
queue top { limit cpu 1 }
queue "*" { parent top  weight 0 }
reclaim fairShare
policy teams { queue by pod.labels["absent"] }
"""


class Observer:
    """Is shown each decision before it takes effect."""

    def before_step(self):
        pass

    def bind(self, placements):
        pass

    def evict(self, placed, victims, causes):
        """`placed` is the layout that the preemptor's job is nominated to."""

    def nominate(self, nominations):
        pass

    def disturb(self):
        """Something has happened that the engine did not decide."""


class Cluster:
    def __init__(self, site, hold_after=60, preamble=QUEUE_BY, **settings):
        self.site = site
        self.observer = Observer()
        self.log = []
        self.messages = {}
        self.evictions = self.binds = 0
        self.usage = defaultdict(Counter)
        self._settings = Settings(**{"hold_after": hold_after, "release_after": 0} | settings)
        self._preamble = preamble
        self._serial = itertools.count()
        self._compiled = functools.cache(bundle_of)
        self.start_engine()

    def start_engine(self):
        self.note("a leader starts with", self.site.nodes, self.site.queues)
        self.observer.disturb()
        self.site.missed = []  # a new leader does not know whom the last one evicted
        self.engine = Engine(self._bundle(), self._settings, self.site.now)
        for each in self._objects():
            self.engine.upsert(each)
        for each in sorted(self.site.pods.values(), key=lambda each: each.name):
            self._tell(each)

    def _objects(self):
        """All but the pods."""
        return map(self._node, self.site.nodes)

    def _node(self, name, **size):
        node = self.site.nodes[name]
        labels = {"model": node.model, "rack": node.rack, "sick": "yes" * node.is_sick}
        labels = {key: value for key, value in labels.items() if value}
        taints = [UNREACHABLE] * node.is_down
        manifest = objects.node(name, labels=labels, taints=taints, **{**node.size, **size})
        if node.is_down:
            manifest["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
        return decode(manifest)

    def reload(self, queues):
        self.note("reload", queues)
        self.observer.disturb()
        self.site.queues = queues
        self.engine.set_bundle(self._bundle())

    def _bundle(self):
        site = self.site
        lines = [f'pool {each} when node.labels["model"] == "{each}"' for each in site.pools]
        lines += itertools.starmap(_declaration, site.queues.items())
        lines += ["reclaim fairShare"] * site.reclaims_shares
        return self._compiled("\n".join([*lines, self._preamble, RULES]))

    def note(self, *what):
        self.log.append(f"{self.site.now % 100_000:.0f} " + " ".join(map(str, what)))

    def create(self, template):
        serial = next(self._serial)
        pod = dataclasses.replace(
            template,
            uid=f"{template.name}.{serial}",
            created=self.site.now + serial / 1e4,
            node=None,
            started=None,
            nominated="",
            gone_at=None,
            annotations={},
        )
        self.site.pods[pod.uid] = pod
        self.note("create", pod, f"min {pod.minimum} model {pod.model} limit {pod.time_limit}")
        self.observer.disturb()
        self.site.replace_victim(pod)
        self._tell(pod)
        return pod

    def delete(self, pod):
        self.note("delete", pod)
        self.observer.disturb()
        del self.site.pods[pod.uid]
        self.engine.remove("Pod", pod.uid)

    def _tell(self, pod):
        self.engine.upsert(decode(manifest_of(pod)))

    def pass_time(self, seconds, pods_end=True):
        """Stops whenever a pod goes, and up to eight times when the engine asks to be woken."""
        site, until = self.site, self.site.now + seconds
        while site.now < until:
            self.decide()
            ends = self._ends(pods_end)
            alarm = max(self.engine.next_deadline() or until, site.now + max(seconds / 8, 4))
            moment = min(until, alarm, *ends.values())
            self._advance(max(math.ceil(moment), site.now + 1))
            for each in [each for each, end in ends.items() if end <= site.now]:
                self._end(each)
        self.decide()

    def _ends(self, pods_end):
        ends = {each: each.started + each.duration for each in self.site.running() if pods_end}
        return ends | {each: each.gone_at for each in self.site.leaving()}

    def _end(self, pod):
        self.delete(pod)
        if pod.gone_at is not None:
            self.create(pod)

    def _advance(self, moment):
        kept = 0.5 ** ((moment - self.site.now) / HALF_LIFE)
        for queue, usage in ((name, self.usage[name]) for name in self.site.queues):
            requested = [each.size for each in self.site.bound() if each.queue == queue]
            for key in RESOURCES:
                usage[key] = usage[key] * kept + sum(each[key] for each in requested) * (1 - kept)
        self.observer.disturb()
        self.site.now = moment
        self.engine.advance(moment)

    def decide(self):
        for _ in range(400):
            if (decisions := self._step()) is None:
                return
            self._carry_out(decisions)
        raise AssertionError("the engine never comes to rest")

    def _step(self):
        self.observer.before_step()
        return self.engine.step()

    def _carry_out(self, decisions):
        pods = self.site.pods
        waits = {pods[each.pod.uid]: each for each in decisions if isinstance(each, Wait)}
        nominations = {
            pod: wait.nominated_node
            for pod, wait in waits.items()
            if wait.nominated_node != pod.nominated
        }
        for decision in decisions:
            match decision:
                case Fault(_, error):
                    raise error
                case Bind(placements):
                    self._bind({pods[each.pod.uid]: each.node for each in placements}, decision)
                case Evict():
                    self._evict(decision, nominations)
        if nominations:
            self.note("nominate", nominations)
            self.observer.nominate(nominations)
        for pod, wait in waits.items():
            assert "internal error" not in wait.message, wait.message
            self.messages[pod] = wait.message
        for pod, node in nominations.items():
            pod.nominated = node
            self._tell(pod)

    def _bind(self, placements, decision):
        self.note("bind", placements)
        self.observer.bind(placements)
        self.binds += 1
        for pod, node in placements.items():
            pod.node, pod.started, pod.nominated = node, self.site.now, ""
            pod.annotations = dict(decision.annotations)
            self._tell(pod)

    def _evict(self, decision, nominations):
        pods, causes = self.site.pods, decision.causes
        victims = [pods[each.pod.uid] for each in decision.victims]
        job = self.site.waiting_job(pods[decision.preemptor.uid], nominations)
        assert job, f"{victims} go for a gang that is not complete"
        placed = {each: nominations.get(each, each.nominated) for each in job}
        self.note("evict", victims, "for", placed, *causes)
        self.observer.evict(placed, victims, causes)
        self._terminate(victims)

    def _terminate(self, victims):
        self.evictions += 1
        for each in victims:
            if each.gone_at is None:
                each.gone_at = self.site.now + each.grace
                self.site.missed.append(each)
                self._take_down(each)

    def _take_down(self, victim):
        self._tell(victim)


def _declaration(name, queue):
    def amount(key, number):
        resource, *pool = key.split()
        return " ".join([resource, str(number), *pool])

    clauses = [
        f"{word} " + ", ".join(itertools.starmap(amount, amounts.items()))
        for word in ("guarantee", "limit", "keep")
        if (amounts := getattr(queue, word))
    ]
    clauses += [f"parent {queue.parent}"] * bool(queue.parent)
    clauses.append(f"weight {queue.weight} priority {queue.priority} halfLife {HALF_LIFE}s")
    return f"queue {name} {{ {' '.join(clauses)} }}"


def _instant(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def manifest_of(pod):
    labels = {"team": pod.queue} if pod.queue else {}
    annotations = dict(pod.annotations)
    if pod.gang:
        labels |= objects.gang(pod.gang, pod.minimum)
    if pod.time_limit:
        annotations["time-limit"] = f"{pod.time_limit}s"
    if pod.protected_for:
        annotations["protected-for"] = f"{pod.protected_for}s"
    if pod.protected_from:
        annotations["protected-from"] = pod.protected_from
    manifest = objects.pod(
        pod.name,
        **pod.size,
        labels=labels,
        annotations=annotations,
        node=pod.node,
        priority=pod.priority,
        nodeSelector={"model": pod.model} if pod.model else {},
        terminationGracePeriodSeconds=pod.grace,
    )
    manifest["metadata"] |= {"uid": pod.uid, "creationTimestamp": _instant(pod.created)}
    if pod.node:
        since = _instant(pod.started)
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": since}
        manifest["status"] = {"conditions": [scheduled], "startTime": since}
    elif pod.nominated:
        manifest["status"] = {"nominatedNodeName": pod.nominated}
    if pod.gone_at is not None:
        manifest["metadata"]["deletionTimestamp"] = _instant(pod.gone_at)
        victim = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
        manifest["status"]["conditions"].append(victim)
    return manifest
