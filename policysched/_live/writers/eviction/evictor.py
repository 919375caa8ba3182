"""Deletes pods that are preempted, moved or expelled, and the members of a gang that is released.

An eviction takes each step for all of its victims before the next: it rehearses, marks them,
suspends the jobs that need it, and deletes. Earlier evictions go first at every step.
"""

import asyncio
import itertools
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from uuid import uuid4

from cachetools import TTLCache
from msgspec.structs import replace

from policysched._engine import Cause, Engine, Evict, Expel, Placement, Release
from policysched._kube import BudgetError, Client, EvictionRefusedError, KubeError
from policysched._live.feeds.signals import Signals
from policysched._live.server.metrics import Metrics
from policysched._live.writers.eviction.marks import Mark, mark_on, was_deleting
from policysched._live.writers.eviction.pace import PaceError, PaceKeeper
from policysched._live.writers.eviction.suspender import Suspender
from policysched._live.writers.eviction.victims import VictimWriter
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.messages import bounded, grounds_of, purpose_of, summary_of
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.urgent import UrgentWork
from policysched._model import Pod

log = logging.getLogger(__name__)

_CALLS_PER_NAMESPACE = 16
_TAKE_OVER_SECONDS = 3.0  # after which one tenant's slow calls no longer hold up decisions
_SWEEP_SECONDS = 10.0
_REPEAT_SECONDS = 600.0  # before the log says again why a pod stays


@dataclass(slots=True, eq=False)
class _Victim:
    pod: Pod  # the latest copy
    mark: Mark
    reason: str = ""  # of the DisruptionTarget condition
    message: str = ""
    report: Callable[[], None] | None = (
        None  # for when it has gone; None if an earlier try marked it
    )
    is_marked: bool = False  # or may be
    is_called_off: bool = False
    error: KubeError | None = None


_Step = Callable[[VictimWriter, Sequence[_Victim]], Awaitable[None]]


class Evictor:
    def __init__(
        self,
        client: Client,
        engine: Engine,
        reporter: Reporter,
        urgent: UrgentWork,
        metrics: Metrics,
        pace: PaceKeeper,
        engine_now: Callable[[], Engine],
    ) -> None:
        self._client = client
        self._engine = engine
        self._reporter = reporter
        self._urgent = urgent
        self._metrics = metrics
        self._pace = pace
        self._refusals: TTLCache[str, str] = TTLCache(maxsize=20_000, ttl=_REPEAT_SECONDS)
        self._engine_now = engine_now
        self._calls = FairQueue(_CALLS_PER_NAMESPACE)
        self._suspender = Suspender(client, engine, reporter, self._calls)
        self._priorities = itertools.count(0, -1)
        self._arrivals: asyncio.Queue[tuple[str, Callable[[], Awaitable[None]]]] = asyncio.Queue()
        self._under_way: set[str] = set()
        self._leading = asyncio.Event()
        self._scheduler_names: frozenset[str] | None = None  # None is all of them

    def preempt(self, evict: Evict) -> None:
        scheduler = evict.preemptor.spec.scheduler_name
        victims = []
        for each, cause in zip(evict.victims, evict.causes, strict=True):
            purpose = purpose_of(evict, each, cause)
            message = f"{scheduler}: preempting {purpose}"
            report = partial(self._report_preempted, each, evict.preemptor, cause, purpose)
            victims.append(self._victim(each, cause, "PreemptionByScheduler", message, report))
        # If one stays, the others would go in vain. And a budget may refuse even a lone victim.
        rehearses = len(victims) > 1 or evict.causes[0].obeys_budgets
        self._begin_anew(scheduler, victims, [self._rehearse] if rehearses else [])

    def expel(self, expel: Expel) -> None:
        victims = []
        for each in expel.victims:
            message = grounds_of(expel, each)
            report = partial(self._report_expelled, each, message)
            victims.append(self._victim(each, Cause.EXPEL, "Expelled", message, report))
        count = partial(self._count, self._pace.is_restored)
        self._begin_anew(victims[0].pod.spec.scheduler_name, victims, [self._rehearse, count])

    def release(self, release: Release) -> None:
        """The gang cannot run anyway, so a member that cannot be deleted spares no other."""
        message = bounded(release.message)
        log.warning("releasing gang %s: %s", bounded(release.gang), message)
        report = self._reporter.released
        victims = [
            self._victim(each, None, "GangReleased", message, partial(report, each.pod, message))
            for each in release.pods
        ]
        if victims:
            self._begin_anew(victims[0].pod.spec.scheduler_name, victims, [])

    async def take_over(self, scheduler_names: frozenset[str] | None, signals: Signals) -> None:
        """Settles what the last leader left, so that the engine does not evict others for it."""
        self._scheduler_names = scheduler_names
        self._leading.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_TAKE_OVER_SECONDS):
                for pod in self._sweep():
                    while (now := self._engine.pod(pod.uid)) and _is_in_doubt(now):
                        await signals.news_of(("Pod", pod.uid))
        destinations: dict[str, str] = {}
        for pod, mark in self._our_marks():
            if pod.terminating and mark.destination:
                destinations |= {pod.uid: mark.destination, **dict(mark.waiting)}
        self._engine_now().resume_moves(destinations)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._calls.run())
            tasks.create_task(self._suspender.run(self._leading))
            tasks.create_task(self._keep_sweeping())
            while True:
                tasks.create_task(self._see_through(*await self._arrivals.get()))

    async def drain(self) -> None:
        await self._arrivals.join()

    def _victim(
        self,
        placed: Placement,
        cause: Cause | None,
        reason: str,
        message: str,
        report: Callable[[], None],
    ) -> _Victim:
        pod = self._engine.pod(placed.pod.uid) or placed.pod
        gang = self._gang_of(pod) if cause is Cause.RESTART else None
        mark = Mark(
            version=1,
            scheduler="",
            eviction="",
            pod=pod.uid,
            next="",
            grace=placed.grace,
            obeys_budgets=cause is not None and cause.obeys_budgets,
            destination=placed.destination,
            waiting=tuple(self._engine.nodes_reserved_for(gang).items()) if gang else (),
        )
        return _Victim(pod, mark, reason, message, report)

    def _gang_of(self, victim: Pod) -> str | None:
        """`Engine.gang_of` no longer counts a victim as a member."""
        placed = self._engine.cluster.placed(victim.uid)
        return placed.gang if placed else None

    def _begin_anew(
        self, scheduler: str, victims: Sequence[_Victim], checks: Sequence[_Step]
    ) -> None:
        """With any checks, all of the victims go or none does."""
        eviction = uuid4().hex
        firsts: dict[str, str] = {}
        for each, following in itertools.pairwise([*victims, victims[0]]):
            uid = each.pod.uid
            gang = self._gang_of(each.pod) if each.mark.obeys_budgets else None
            first = firsts.setdefault(gang, uid) if gang else uid
            own = {"scheduler": scheduler, "eviction": eviction, "next": following.pod.uid}
            each.mark = replace(each.mark, **own, follows=None if first == uid else first)
        self._begin(eviction, partial(self._evict, victims, checks))

    def _begin(self, eviction: str, work: Callable[[VictimWriter], Awaitable[None]]) -> None:
        self._under_way.add(eviction)
        writer = VictimWriter(self._client, self._calls, eviction, next(self._priorities))
        self._arrivals.put_nowait((eviction, partial(work, writer)))

    async def _see_through(self, eviction: str, work: Callable[[], Awaitable[None]]) -> None:
        await work()
        self._under_way.remove(eviction)
        self._arrivals.task_done()

    async def _evict(
        self, victims: Sequence[_Victim], checks: Sequence[_Step], writer: VictimWriter
    ) -> None:
        steps: list[_Step] = [*checks, self._mark, self._suspend]
        for step in steps:
            await step(writer, victims)
            is_off = bool(checks) and any(each.error or each.is_called_off for each in victims)
            await _together(self._spare(writer, each) for each in victims if is_off or each.error)
            victims = [each for each in victims if not (is_off or each.error)]
            if not victims:
                return
        await self._delete_all(writer, [each for each in victims if each.is_marked])

    async def _count(self, was_restored: bool, _: VictimWriter, victims: Sequence[_Victim]) -> None:
        async def record() -> None:
            victims[0].is_called_off = not await self._pace.record(was_restored=was_restored)

        await self._attempt(record(), *victims)

    async def _rehearse(self, writer: VictimWriter, victims: Sequence[_Victim]) -> None:
        await _together(self._attempt(writer.rehearse(e.pod, e.mark), e) for e in victims)
        await self._suspend(writer, victims, dry_run=True)

    async def _mark(self, writer: VictimWriter, victims: Sequence[_Victim]) -> None:
        async def mark(victim: _Victim) -> None:
            victim.is_marked = True
            marked = await writer.mark(victim.pod, victim.mark, victim.reason, victim.message)
            victim.pod, victim.is_marked = marked or victim.pod, marked is not None

        await _together(self._attempt(mark(each), each) for each in victims)

    async def _suspend(
        self, writer: VictimWriter, victims: Sequence[_Victim], *, dry_run: bool = False
    ) -> None:
        by_owner = defaultdict(list)
        for each in victims:
            if (dry_run or each.is_marked) and self._suspender.may_need_to(each.pod):
                by_owner[each.pod.namespace, each.pod.owner].append(each)
        suspend = partial(self._suspender.suspend, priority=writer.priority, dry_run=dry_run)
        await _together(
            self._attempt(suspend([each.pod for each in siblings]), *siblings)
            for siblings in by_owner.values()
        )

    async def _delete_all(self, writer: VictimWriter, victims: Sequence[_Victim]) -> None:
        """Those that follow a member of their gang go only if it has gone."""

        async def delete(first: _Victim | None, rest: Sequence[_Victim]) -> None:
            if first is None or await self._delete(writer, first):
                await asyncio.gather(*(self._delete(writer, each) for each in rest))
            else:
                await _together(self._spare(writer, each) for each in rest)

        firsts = {each.pod.uid: each for each in victims if not each.mark.follows}
        followers: dict[str, list[_Victim]] = defaultdict(list, {uid: [] for uid in firsts})
        for each in victims:
            if each.mark.follows:
                followers[each.mark.follows].append(each)
        await _together(delete(firsts.get(uid), rest) for uid, rest in followers.items())

    async def _delete(self, writer: VictimWriter, victim: _Victim) -> bool:
        """Returns whether it has gone."""
        deleting = writer.delete(victim.pod, victim.mark, if_marked=victim.report is None)
        await self._attempt(deleting, victim)
        if victim.error and await self._unmark(writer, victim.pod):
            self._report_staying(victim)
            return False
        if victim.report:
            victim.report()
        return True

    async def _spare(self, writer: VictimWriter, victim: _Victim) -> None:
        if victim.is_marked:
            await self._unmark(writer, victim.pod)
        self._report_staying(victim)

    async def _attempt(self, call: Awaitable[None], *concerned: _Victim) -> None:
        try:
            await call
        except KubeError as error:
            for victim in concerned:
                victim.error = error
        else:
            self._urgent.note_progress()

    async def _unmark(self, writer: VictimWriter, pod: Pod) -> bool:
        """Returns whether the pod stays, as far as we can tell. A sweep makes up for a failure."""
        try:
            return await writer.unmark(pod)
        except KubeError as error:
            why = bounded(str(error))
            log.warning("cannot undo the eviction of %s, and will retry: %s", pod.full_name, why)
            return True

    async def _keep_sweeping(self) -> None:
        await self._leading.wait()
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self._sweep()

    def _sweep(self) -> list[Pod]:
        """Takes up the evictions that were left half done, and returns their victims."""
        left: dict[str, dict[Mark, Pod]] = defaultdict(dict)
        for pod, mark in self._our_marks():
            if not pod.terminating and mark.eviction not in self._under_way:
                left[mark.eviction][mark] = pod
        for eviction, victims in left.items():
            self._begin(eviction, partial(self._settle, victims))
        return [pod for victims in left.values() for pod in victims.values()]

    def _our_marks(self) -> Iterator[tuple[Pod, Mark]]:
        names = self._scheduler_names
        for pod in self._engine.pods():
            if (
                pod.eviction
                and (mark := mark_on(pod))
                and (names is None or mark.scheduler in names)
            ):
                yield pod, mark

    async def _settle(self, victims: Mapping[Mark, Pod], writer: VictimWriter) -> None:
        """Once some have gone the rest must follow, or they would crash and count as failed."""
        is_finishing = was_deleting(victims, self._engine.pod)
        verb = "finishing" if is_finishing else "undoing"
        for pod in victims.values():
            log.info("%s the interrupted eviction of %s", verb, pod.full_name)
        if is_finishing:
            left = [_Victim(pod, mark, is_marked=True) for mark, pod in victims.items()]
            await self._delete_all(writer, left)
        else:
            await asyncio.gather(*(self._unmark(writer, pod) for pod in victims.values()))

    def _report_staying(self, victim: _Victim) -> None:
        engine, pod, why = self._engine_now(), victim.pod, bounded(str(victim.error))
        if victim.error is None:
            engine.eviction_cancelled(pod.uid)
        elif isinstance(victim.error, EvictionRefusedError | PaceError):
            # Unlike after a failure, a preemptor may still delete the pod.
            engine.eviction_refused(pod.uid)
            if self._refusals.get(pod.uid) != why:
                self._refusals[pod.uid] = why
                level = logging.INFO if isinstance(victim.error, BudgetError) else logging.WARNING
                log.log(level, "cannot move or expel %s for now: %s", pod.full_name, why)
        else:
            log.warning("cannot evict %s: %s", pod.full_name, why)
            engine.eviction_failed(pod.uid, why)

    def _report_expelled(self, victim: Placement, message: str) -> None:
        log.info("expelled %s from %s: %s", victim.pod.full_name, victim.node, message)
        self._reporter.expelled(victim.pod, message)
        self._metrics.evicted(victim, Cause.EXPEL)

    def _report_preempted(
        self, victim: Placement, preemptor: Pod, cause: Cause, purpose: str
    ) -> None:
        log.info("%s", summary_of(victim, preemptor, cause))
        self._reporter.preempted(victim.pod, victim.node, preemptor, purpose)
        self._metrics.evicted(victim, cause)


def _is_in_doubt(pod: Pod) -> bool:
    return bool(pod.eviction) and not pod.terminating


async def _together(calls: Iterable[Coroutine[object, object, None]]) -> None:
    await asyncio.gather(*calls)
