"""Polls what the bundle in force reads, and gives the engine each sample.

A standby polls too, so that it takes over with samples in hand.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from policysched._compiler import Bundle
from policysched._engine import internal_error
from policysched._kube import Client
from policysched._live.load.reading import PollError, Reading, Source, Subject
from policysched._live.load.sources import configured, describe, read_by, without_query
from policysched._live.options import LoadSources
from policysched._live.scheduler import LOAD, Scheduler
from policysched._live.server.load_metrics import LoadMetrics

log = logging.getLogger(__name__)

_FIRST_SAMPLE_SECONDS = 3.0


@dataclass(frozen=True, slots=True)
class _Trouble:
    cause: str
    has_failed: bool  # and not only for some nodes
    text: str


class LoadPoller:
    def __init__(
        self,
        client: Client,
        scheduler: Scheduler,
        config: LoadSources,
        metrics: LoadMetrics,
        publish: Callable[[Mapping[str, str]], None],
    ) -> None:
        """`publish` is given each field that lacks values, with the cause, whenever they change."""
        self._scheduler = scheduler
        self._config = config
        self._metrics = metrics
        self._publish = publish
        self._sources = configured(client, config)
        self._wanted: list[Subject] = []
        self._polls: dict[Subject, asyncio.Task[None]] = {}
        self._troubles: dict[Subject, _Trouble] = {}
        self._awaited: set[Subject] = set()  # decisions wait for their first samples
        self._patience: asyncio.TimerHandle | None = None
        metrics.declare(subject.query for subject in self._sources)

    def follow(self, bundle: Bundle) -> None:
        before, self._wanted = self._wanted, read_by(bundle)
        for subject in set(before).difference(self._wanted):
            self._stop(subject)
        for subject in self._wanted:
            if subject not in before:
                self._start(subject)

    async def run(self) -> None:
        """The polls end when this is cancelled."""
        try:
            await asyncio.Event().wait()
        finally:
            for poll in self._polls.values():
                poll.cancel()

    def _start(self, subject: Subject) -> None:
        if (source := self._sources.get(subject)) is None:
            self._note(subject, without_query(subject, self._config))
            return
        self._polls[subject] = asyncio.create_task(self._keep_polling(source))
        self._awaited.add(subject)
        if self._patience is None:
            self._scheduler.pause(LOAD)
            loop = asyncio.get_running_loop()
            self._patience = loop.call_later(_FIRST_SAMPLE_SECONDS, self._stop_waiting)

    def _stop(self, subject: Subject) -> None:
        if poll := self._polls.pop(subject, None):
            poll.cancel()
            self._deliver(subject, Reading(subject.missing()))
        self._set_trouble(subject, None)

    async def _keep_polling(self, source: Source) -> None:
        subject = source.subject
        while True:
            try:
                reading = self._checked(subject, await source.poll())
                self._deliver(subject, reading)
            except Exception as error:  # a task's failure would otherwise end its polls unseen
                if subject not in self._troubles:
                    log.exception("polling %s failed", subject)
                reading = Reading(subject.missing(), PollError(internal_error(error)))
                self._deliver(subject, reading)
            result = "failed" if reading.has_failed else "partial" if reading.problem else "ok"
            self._metrics.polled(subject.query, result)
            self._note(subject, reading)
            await asyncio.sleep(source.interval)

    def _checked(self, subject: Subject, reading: Reading) -> Reading:
        """Notices a wrong `nodeLabel`, such as one whose values are addresses."""
        named, nodes = reading.samples[0].values, self._scheduler.engine.cluster.nodes.row_of
        is_warm = "Node" not in self._scheduler.kinds_behind()
        if not (named and nodes and is_warm and nodes.keys().isdisjoint(named)):
            return reading
        problem = PollError("no value is for a node of this cluster", f"one is for {min(named)}")
        return Reading(subject.missing(), problem)

    def _deliver(self, subject: Subject, reading: Reading) -> None:
        for sample in reading.samples:
            self._scheduler.engine_now().set_load(sample)
        self._awaited.discard(subject)
        if not self._awaited:
            self._stop_waiting()

    def _stop_waiting(self) -> None:
        self._awaited.clear()
        if self._patience:
            self._patience.cancel()
            self._patience = None
            self._scheduler.resume(LOAD)

    def _note(self, subject: Subject, reading: Reading) -> None:
        known, problem = self._troubles.get(subject), reading.problem
        if problem is None:
            if known:
                log.info("%s is available again", subject)
                self._set_trouble(subject, None)
        elif not known or (known.cause, known.has_failed) != (problem.cause, reading.has_failed):
            log.warning("%s: %s", describe(subject, reading), problem)
            self._set_trouble(subject, _Trouble(problem.cause, reading.has_failed, str(problem)))

    def _set_trouble(self, subject: Subject, trouble: _Trouble | None) -> None:
        if trouble:
            self._troubles[subject] = trouble
        elif not self._troubles.pop(subject, None):
            return
        troubles = self._troubles.items()
        self._metrics.failing = frozenset(each.query for each, why in troubles if why.has_failed)
        self._publish({str(each): why.text for each, why in troubles})
