"""Which jobs the `expel` rules are true of, and what keeps any of them."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.victims.budgets import Allowances
from policysched._engine.state.gangs.gang import Gang
from policysched._engine.state.store import PodStore
from policysched._model import AssignedPod, Rows


class Stay(StrEnum):
    """Why a job that an `expel` rule is true of does not go now."""

    PROTECTED = "protected"
    UNEVICTABLE = "unevictable"
    BUDGET = "disruptionBudget"
    PACE = "pace"


class DuePod(Struct, frozen=True, rename="camel"):
    """One pod of an `Expulsion`, named as it is printed and stored."""

    namespace: str
    name: str
    node: str
    rule: str
    reason: str
    held_by: Stay | None


class Expulsion(NamedTuple):
    name: str  # the gang's, or the pod's UID
    pods: Sequence[AssignedPod]  # the rule is true of the first
    rule: str
    reason: str
    stay: Stay | None = None

    def by_pod(self) -> Iterator[DuePod]:
        for each in self.pods:
            pod = each.pod
            yield DuePod(pod.namespace, pod.name, each.node, self.rule, self.reason, self.stay)


class Candidates:
    def __init__(self, store: PodStore, placer: Placer) -> None:
        self._store, self._placer, pods = store, placer, placer.cluster.pods
        is_running = pods.numbers("ours to expel", lambda e: e.is_ours and not e.pod.terminating)
        running = pods.counted & (is_running > 0) & placer.candidates().take(pods.node_rows)
        self.running = int(running.sum())
        is_true = placer.bundle.eviction.expel.holds(placer.actual, store.now)
        self.jobs = [] if is_true is None else list(self._jobs(np.flatnonzero(is_true & running)))
        if self.jobs:
            rows = placer.rows_of(each.pod.uid for job in self.jobs for each in job.pods)
            self._allowances = Allowances(
                placer.cluster, rows, placer.rows_of(store.unseen_victims())
            )
            self._protected = placer.protected(store.now)

    def stay_of(self, job: Expulsion) -> Stay | None:
        rows = self._rows_of(job)
        if self._protected is not None and self._protected.take(rows).any():
            return Stay.PROTECTED
        if any(each.unevictable for each in job.pods):
            return Stay.UNEVICTABLE
        was_refused = any(each.pod.uid in self._store.refused for each in job.pods)
        return Stay.BUDGET if was_refused or not self._allowances.allow_all(rows) else None

    def take(self, job: Expulsion) -> None:
        self._allowances.spend(self._rows_of(job))

    def _rows_of(self, job: Expulsion) -> Rows:
        return self._placer.rows_of(each.pod.uid for each in job.pods)

    def _jobs(self, rows: Rows) -> Iterator[Expulsion]:
        placer, cluster = self._placer, self._placer.cluster
        causes = placer.bundle.eviction.expel.reasons(placer.actual, self._store.now, rows.tolist())
        by_gang: dict[str | None, list[Expulsion]] = {}
        for each, cause in zip(map(cluster.pods.assigned, rows.tolist()), causes, strict=True):
            by_gang.setdefault(each.gang, []).append(Expulsion(each.pod.uid, [each], *cause))
        for name, members in by_gang.items():
            gang, named = placer.gangs.get(name), {each.name for each in members}
            if gang is None or self._can_do_without(gang, named):
                yield from members
            else:
                first = min(members, key=lambda each: each.pods[0].pod.name)
                others = map(cluster.placed, (uid for uid in gang.placed if uid != first.name))
                yield first._replace(name=gang.name, pods=[*first.pods, *filter(None, others)])

    def _can_do_without(self, gang: Gang, uids: set[str]) -> bool:
        """Otherwise the rest would crash, and count as failures of their job."""
        cluster = self._placer.cluster
        status, essential = (
            gang.status(cluster),
            gang.essential(cluster, sorted(gang.placed, key=uids.__contains__)),
        )
        return not status.can_break or (status.is_divisible and uids.isdisjoint(essential))
