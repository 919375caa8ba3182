"""A full GPU cluster on which a quarter of the teams have lent their guarantee and want it back."""

import random
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from benchmarks import organisation
from benchmarks.clusters import plain
from benchmarks.organisation import GPUS, PRODUCT
from tests.support.objects import gang
from tests.support.world import START

WANTED = (8, 4, 2, 2)  # the GPUs of a lender's waiting pods, which just fill its guarantee
_SHAPES = ((8,), (4, 4), (4, 2, 1, 1))  # the GPUs of the pods on a node
_OLDEST = 3 * 86400


class _Running(NamedTuple):
    team: int
    gpus: int
    node: int
    pool: str


class Lending:
    def __init__(self, cluster):
        self._cluster = cluster
        self._lenders = [team for team in range(cluster.teams) if team % 12 in (0, 5, 10)]
        self._running = list(self._scatter(random.Random(0)))
        self.count = len(self._lenders) * len(WANTED)

    def policy(self):
        used = Counter()
        for each in self._running:
            used[each.team] += each.gpus
        return organisation.policy([used[team] for team in range(self._cluster.teams)])

    def running(self):
        """A team's whole-node pods in one pool are a gang."""
        rng, pods = random.Random(1), []
        sizes = Counter((each.team, each.pool) for each in self._running if each.gpus == GPUS)
        for index, (team, gpus, node, pool) in enumerate(self._running):
            is_member = gpus == GPUS and sizes[team, pool] > 1
            job = f"gang-{team}-{pool}" if is_member else f"job-{index}"
            labels = gang(job, sizes[team, pool]) if is_member else None
            pod = self._pod(f"running-{index}", team, gpus, node=f"node-{node}", labels=labels)
            owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": job, "uid": job}
            pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
            rng.seed(job)
            started = datetime.fromtimestamp(START - rng.randrange(_OLDEST), UTC).isoformat()
            pods.append(pod | {"status": {"phase": "Running", "startTime": started}})
        return pods

    def waiting(self, index):
        """The lenders take turns. Every other one asks for its main pool, and the rest for any."""
        turn, place = divmod(index, len(self._lenders))
        team, gpus = self._lenders[place], WANTED[(turn + place) % len(WANTED)]
        pinned = {"nodeSelector": {PRODUCT: organisation.pools_of(team)[0]}} if place % 2 else {}
        return self._pod(f"pod-{index}", team, gpus, priority=100, **pinned)

    def _pod(self, name, team, gpus, **fields):
        namespace = self._cluster.team(team)
        return plain(name, 7 * gpus, f"{28 * gpus}Gi", gpu=gpus, namespace=namespace, **fields)

    def _scatter(self, rng):
        """Deals out each pool's pods anew, so that most nodes have those of several teams."""
        alike = defaultdict(list)
        for node, team in enumerate(self._users(rng)):
            alike[self._cluster.pool(node), rng.choice(_SHAPES)].append((node, team))
        for (pool, shape), pairs in alike.items():
            nodes, teams = zip(*pairs, strict=True)
            for gpus in shape:
                for node, team in zip(nodes, rng.sample(teams, len(teams)), strict=True):
                    yield _Running(team, gpus, node, pool)

    def _users(self, rng):
        """The team that uses each node's worth of GPUs. Others have what a lender does not use."""
        left = {team: organisation.guarantee_of(team) for team in self._lenders}
        for team, amounts in left.items():
            amounts[organisation.pools_of(team)[0]] -= sum(WANTED)
        others = [team for team in range(self._cluster.teams) if team not in left]
        for node in range(self._cluster.size):
            team, pool = node % self._cluster.teams, self._cluster.pool(node)
            if team in left:
                left[team][pool] -= GPUS
            yield rng.choice(others) if team in left and left[team][pool] < 0 else team
