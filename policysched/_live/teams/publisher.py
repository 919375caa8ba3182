"""Keeps each namespace's view up to date, within a fixed budget of writes and of CPU.

The namespaces take turns, so on a large and busy cluster it is the views that grow older.
"""

import asyncio
import logging
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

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
_WRITES_PER_SECOND, _FIRST_WRITES_PER_SECOND = 3.0, 25.0
_LONGEST_DELAY_SECONDS = 15.0  # behind a burst of decisions
# Other teams move everyone's places and shares, so those wait this long for each view there is.
_SECONDS_PER_VIEW = 0.6
_BYTES_PER_WRITE = 32_000  # a larger view counts as several writes
_MOST_BYTES_OF_JOBS = 300_000
_REWRITE_SECONDS = 600.0  # even an unchanged view, so that its age shows a scheduler that is down
_HASTE_WITH_JOBS = 4  # how much sooner a namespace's turn comes if its jobs wait


@dataclass(slots=True)
class _Progress:
    """Of one namespace's view."""

    built_at: float = 0.0
    written_at: float = 0.0
    outline: int | None = None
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
        self._views: dict[str, _Progress] = {}  # by namespace
        self._outbox: Outbox[ConfigMap] = Outbox(
            "the teams' views of their queues",
            self._write,
            scheduler.urgent,
            longest_delay=_LONGEST_DELAY_SECONDS,
            workers=2,
        )
        self._spent = 0.0  # seconds of CPU in this round

    async def run(self) -> None:
        if self._client.permit.dry_run:
            return
        await self._scheduler.until_deciding(with_queues=True)
        await self._take_over()
        await asyncio.sleep(1)  # by then the backlog is being tried, which a survey waits for
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._outbox.run())
            while True:
                await self._scheduler.until_deciding()
                await self._scheduler.urgent.until_idle(time.monotonic() + _LONGEST_DELAY_SECONDS)
                began, self._spent = time.monotonic(), 0.0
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
            self._views = {each.metadata.namespace: _Progress() for each in found}

    def _length_of_round(self) -> float:
        return max(self._spent / _SHARE_OF_A_CORE, _SHORTEST_ROUND_SECONDS)

    @contextmanager
    def _charged(self) -> Iterator[None]:
        before = time.thread_time()
        yield
        self._spent += time.thread_time() - before

    async def _publish(self, began: float) -> None:
        survey = await self._survey()
        self._views = {e: self._views[e] for e in survey.namespaces if e in self._views}
        now = time.time()

        def patience(namespace: str) -> float:
            age = now - self._views.get(namespace, _Progress()).built_at
            return -age * (_HASTE_WITH_JOBS if survey.has_jobs(namespace) else 1)

        wanted = (e for e in survey.namespaces if e in self._views or survey.has_queue(e))
        ends_at = max(began + self._length_of_round(), time.monotonic() + 1)
        for namespace in sorted(wanted, key=patience):
            pause = self._refresh(survey, namespace)
            await asyncio.sleep(pause or _GIVE_WAY_SECONDS)
            if pause and time.monotonic() >= ends_at:
                return

    async def _survey(self) -> TeamSurvey:
        with self._charged():
            survey = self._scheduler.engine_now().survey_teams()
        slices = survey.slices()
        while True:
            with self._charged():
                if next(slices, StopIteration):
                    return survey
            await asyncio.sleep(_GIVE_WAY_SECONDS)

    def _refresh(self, survey: TeamSurvey, namespace: str) -> float:
        """Returns the seconds for which its write uses up the budget, or 0 if there is none."""
        now, before = time.time(), time.thread_time()
        progress = self._views.setdefault(namespace, _Progress())
        rate = _WRITES_PER_SECOND if progress.written_at else _FIRST_WRITES_PER_SECOND
        if not (view := self._view_if_due(survey, namespace, progress, now)):
            self._spent += time.thread_time() - before
            return 0
        progress.written_at = now
        text = msgspec.json.encode(view).decode()
        configmap = ConfigMap(
            ConfigMapMetadata(namespace, self._name), {f"{self._shard}.json": text}
        )
        self._outbox.put(namespace, configmap, namespace)
        return max(len(text) / _BYTES_PER_WRITE, 1) / rate

    def _view_if_due(
        self, survey: TeamSurvey, namespace: str, progress: _Progress, now: float
    ) -> stored.TeamView | None:
        outline = survey.outline_of(namespace)
        details_last = min(len(self._views) * _SECONDS_PER_VIEW, _REWRITE_SECONDS)
        if outline == progress.outline and now < progress.built_at + details_last:
            return None
        view = self._view(survey, namespace)
        # Usage never stops changing, so it follows only with the rest.
        steady = [msgspec.structs.replace(each, usage={}) for each in view.queues]
        digest = hash((msgspec.json.encode(steady), view.jobs_left_out))
        is_old = view.queues and now >= progress.written_at + _REWRITE_SECONDS
        is_due = digest != progress.digest or is_old
        progress.built_at, progress.outline, progress.digest = now, outline, digest
        return view if is_due else None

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
