"""Keeps each namespace's view up to date, within a fixed budget of writes and of CPU.

The namespaces take turns, so on a large and busy cluster it is the views that grow older.
"""

import asyncio
import logging
import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from policysched._engine import TeamSurvey, counted_resources
from policysched._kube import Client, ConfigMap, ConfigMapMetadata, KubeError, apply_configmap
from policysched._live.options import FromConfigMap
from policysched._live.scheduler import Scheduler
from policysched._live.teams import stored
from policysched._live.writers.messages import bounded
from policysched._live.writers.outbox import Outbox
from policysched._live.writers.retries import with_retries
from policysched._output.queues import Job, Queue

log = logging.getLogger(__name__)

_SHORTEST_ROUND_SECONDS = 5.0
_SHARE_OF_A_CORE = 0.005  # for surveys, and for finding that views are unchanged
_GIVE_WAY_SECONDS = 0.002  # a pod takes several turns of the loop from the watch to its bind
_WRITES_PER_SECOND = 3.0
_BYTES_PER_WRITE = 32_000  # a larger view counts as several writes
_MOST_BYTES_OF_JOBS = 300_000
_REWRITE_SECONDS = 600.0  # even an unchanged view, so that its age shows a scheduler that is down
_HASTE_WITH_JOBS = 4  # how much sooner a namespace's turn comes if its jobs wait


class _Written(NamedTuple):
    checked_at: float = 0.0
    at: float = -math.inf
    digest: int | None = None


class TeamPublisher:
    """It makes no request until the bundle has queues, and no failure of it stops decisions."""

    def __init__(
        self,
        client: Client,
        scheduler: Scheduler,
        policies: FromConfigMap,
        scheduler_names: Collection[str],
    ) -> None:
        self._client = client
        self._scheduler = scheduler
        self._name = policies.name + stored.SUFFIX
        self._scheduler_names = sorted(scheduler_names)
        self._shard = min(scheduler_names, default="policysched")[:100]
        self._written: dict[str, _Written] = {}  # by namespace
        self._outbox: Outbox[ConfigMap] = Outbox(
            "the teams' views of their queues",
            self._write,
            scheduler.urgent,
            longest_delay=15.0,
            workers=2,
        )
        self._spent = 0.0  # seconds of CPU in this round

    async def run(self) -> None:
        if self._client.permit.dry_run:
            return
        await self._scheduler.until_deciding(with_queues=True)
        await self._take_over()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._outbox.run())
            while True:
                began, self._spent = time.monotonic(), 0.0
                await self._scheduler.until_deciding()
                try:
                    await self._publish(began)
                except Exception:
                    log.exception("internal error in the teams' views of their queues")
                await asyncio.sleep(began + self._length_of_round() - time.monotonic())

    async def _take_over(self) -> None:
        """An earlier leader's view must follow too, though its namespace has no pod any more."""
        try:
            found = await with_retries(stored.in_all_namespaces)(self._client, self._name)
        except KubeError as error:
            log.warning("cannot list the ConfigMaps %s: %s", self._name, bounded(str(error)))
        else:
            self._written = {each.metadata.namespace: _Written() for each in found}

    def _length_of_round(self) -> float:
        return max(self._spent / _SHARE_OF_A_CORE, _SHORTEST_ROUND_SECONDS)

    @contextmanager
    def _charged(self) -> Iterator[None]:
        before = time.thread_time()
        yield
        self._spent += time.thread_time() - before

    async def _publish(self, began: float) -> None:
        survey = await self._survey()
        self._written = {e: self._written[e] for e in survey.namespaces if e in self._written}
        now = time.time()

        def patience(namespace: str) -> float:
            age = now - self._written.get(namespace, _Written()).checked_at
            return -age * (_HASTE_WITH_JOBS if survey.has_jobs(namespace) else 1)

        wanted = (e for e in survey.namespaces if e in self._written or survey.has_queue(e))
        ends_at = max(began + self._length_of_round(), time.monotonic() + 1)
        for namespace in sorted(wanted, key=patience):
            if size := self._refresh(survey, namespace):
                await asyncio.sleep(max(size / _BYTES_PER_WRITE, 1) / _WRITES_PER_SECOND)
                if time.monotonic() >= ends_at:
                    return
            else:
                await asyncio.sleep(_GIVE_WAY_SECONDS)

    async def _survey(self) -> TeamSurvey:
        with self._charged():
            survey = self._scheduler.engine_now().survey_teams()
        slices = survey.slices()
        while True:
            with self._charged():
                if next(slices, StopIteration):
                    return survey
            await asyncio.sleep(_GIVE_WAY_SECONDS)

    def _refresh(self, survey: TeamSurvey, namespace: str) -> int:
        """Returns how many bytes it has to write."""
        now, before = time.time(), time.thread_time()
        view, old = self._view(survey, namespace), self._written.get(namespace, _Written())
        # Usage never stops changing, so it follows only with the rest.
        steady = [msgspec.structs.replace(each, usage={}) for each in view.queues]
        digest = hash((msgspec.json.encode(steady), view.jobs_left_out))
        is_recent = now < old.at + _REWRITE_SECONDS or not view.queues
        if digest == old.digest and is_recent:
            self._written[namespace] = old._replace(checked_at=now)
            self._spent += time.thread_time() - before
            return 0
        self._written[namespace] = _Written(now, now, digest)
        text = msgspec.json.encode(view).decode()
        configmap = ConfigMap(
            ConfigMapMetadata(namespace, self._name), {f"{self._shard}.json": text}
        )
        self._outbox.put(namespace, configmap, namespace)
        return len(text)

    def _view(self, survey: TeamSurvey, namespace: str) -> stored.TeamView:
        engine, statuses = self._scheduler.engine, survey.queues_of(namespace)
        jobs: dict[str | None, list[Job]] = {each.name: [] for each in statuses}
        room, left_out = _MOST_BYTES_OF_JOBS, survey.count_jobs(namespace)
        for own in survey.jobs_of(namespace):
            told = own.told._replace(message=bounded(own.told.message or ""))
            job = Job.of(own.position, own.job, told)
            job.position_in_queue = own.position_in_queue
            if (room := room - len(msgspec.json.encode(job.to_dict()))) < 0:
                break
            if own.queue in jobs:
                jobs[own.queue].append(job)
                left_out -= 1
        resources = counted_resources(engine.cluster)
        queues = [Queue.of(each, resources, jobs[each.name]).to_dict() for each in statuses]
        return stored.TeamView(
            scheduler_names=self._scheduler_names,
            at=datetime.fromtimestamp(int(survey.at), UTC),
            queues=msgspec.convert(queues, list[Queue]),  # with no NumPy value left in them
            jobs_left_out=left_out,
        )

    async def _write(self, configmap: ConfigMap) -> None:
        manager = f"policysched/{self._shard}"
        await apply_configmap(self._client, configmap, {stored.LABEL: "true"}, manager)
