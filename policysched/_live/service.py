"""Puts the live scheduler together, and runs it until a signal asks it to stop."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from policysched._compiler import Bundle, compile_bundle
from policysched._engine import Engine
from policysched._kube import Client, CredentialSource, KubeError, Reflector, WritePermit, connect
from policysched._live.election.leadership import Leadership, catch_up, version_to_hand_over
from policysched._live.feeds.availability import ESSENTIAL_KINDS, Availability
from policysched._live.feeds.feed import Feed
from policysched._live.feeds.volcano import VolcanoAdmission
from policysched._live.feeds.workloads import WorkloadFeeds
from policysched._live.garbage import collect_in_small_steps
from policysched._live.held_nodes import HeldNodes
from policysched._live.load.poller import LoadPoller
from policysched._live.options import FromDisk, Options
from policysched._live.reload.cluster_check import ClusterCheck, Findings
from policysched._live.reload.configmap import ConfigMapPolicies
from policysched._live.reload.disk import DiskPolicies
from policysched._live.rests.keeper import RestKeeper
from policysched._live.scheduler import Scheduler
from policysched._live.server.endpoints import Endpoints
from policysched._live.server.metrics import Metrics
from policysched._live.teams.publisher import TeamPublisher
from policysched._live.usage.keeper import UsageKeeper
from policysched._live.writers.eviction.pace import PaceKeeper
from policysched._model import KINDS

log = logging.getLogger(__name__)

_COPY_GRACE_SECONDS = 3.0
_Policies = DiskPolicies | ConfigMapPolicies


def serve(options: Options) -> None:
    """Raises `KubeError` if it cannot start or loses its Lease. Other faults are retried."""
    gc.freeze()
    try:
        asyncio.run(_Service(options).run())
    except ExceptionGroup as group:
        cause: Exception = group
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, KubeError):
            raise cause from None
        raise


async def _collect_garbage(scheduler: Scheduler) -> None:
    await scheduler.until_warm()
    await collect_in_small_steps()


class _Service:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._source = CredentialSource(options.kubeconfig, options.context)
        # At a terminal a mistake should fail at once. In a pod, exiting only adds a crash loop.
        self._fail_at_start = not self._source.in_cluster
        self._stop = asyncio.Event()
        self._can_stop_gracefully = False
        election = options.election
        self._permit = WritePermit(granted=election is None, dry_run=options.dry_run)
        self._leadership = Leadership(options, election, self._permit) if election else None
        profile = ",".join(sorted(options.settings.scheduler_names or ()))
        self._metrics = Metrics(profile, election.name if election else None)
        self._parts: tuple[Scheduler, _Policies] | None = None

    async def run(self) -> None:
        work = asyncio.create_task(self._serve())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, work)
        with suppress(asyncio.CancelledError):
            await work

    def _on_signal(self, work: asyncio.Task[None]) -> None:
        """The first signal lets the binds in flight finish. A second one stops at once."""
        if self._can_stop_gracefully and not self._stop.is_set():
            self._stop.set()
        else:
            work.cancel()

    async def _serve(self) -> None:
        endpoints = Endpoints(
            self._options.listen, self._metrics, self._readiness_problems, self._take_sample
        )
        async with asyncio.TaskGroup() as group:
            serving = group.create_task(endpoints.run())
            async with connect(self._source, self._options.timeouts, self._permit) as client:
                await self._schedule(client)
            serving.cancel()

    async def _schedule(self, client: Client) -> None:
        if self._options.dry_run:
            log.info("dry run: nothing is written to the cluster, and there is no election")
        engine = Engine(compile_bundle({}), self._options.settings, time.time())
        names = self._options.settings.scheduler_names or ()
        pace = PaceKeeper(client, engine, self._options.home, names)
        scheduler = Scheduler(client, engine, self._metrics, pace)

        def use(bundle: Bundle) -> None:
            scheduler.use(bundle)
            workloads.follow(bundle)
            load.follow(bundle)
            self._metrics.cluster_warnings = 0
            check.bundle_changed()

        policies = self._policies(client, use)
        load = LoadPoller(
            client, scheduler, self._options.load, self._metrics.load, policies.report_missing_load
        )
        check = ClusterCheck(scheduler, partial(self._report_findings, policies))
        availability = Availability(scheduler, partial(self._report_unavailable, policies))
        always = [(name, kind) for name, kind in KINDS.items() if not kind.on_demand]
        workloads = WorkloadFeeds(client, scheduler, availability)
        feeds = {name: Feed(kind, scheduler, availability) for name, kind in always}
        admission = VolcanoAdmission(client, scheduler, self._options.settings, feeds.values())
        usage = UsageKeeper(client, scheduler, self._options.home, names)
        teams = TeamPublisher(client, scheduler, self._options.home, names)
        held = HeldNodes(client, scheduler, self._options.settings)
        feeds["Node"].observer = held.observe
        rests = RestKeeper(client, scheduler, self._options.settings, self._metrics)
        feeds["Node"].screen, feeds["Pod"].screen = rests.screen_node, rests.screen_pod

        def list_everything() -> None:
            # The cluster may have passed another kind's old version again, and hidden the restore.
            for reflector in (*reflectors.values(), *workloads.reflectors):
                reflector.request_list()

        reflectors = {
            name: Reflector(client, feed.resource, feed, on_restore=list_everything)
            for name, feed in feeds.items()
        }
        scheduler.signals.reflectors = reflectors
        self._parts = scheduler, policies
        async with asyncio.TaskGroup() as group:
            jobs = [self._follow(kind, reflectors) for kind in reflectors]
            jobs += [policies.run(), scheduler.run(), admission.run(), usage.run()]
            jobs += [
                workloads.run(reflectors["Node"]),
                load.run(),
                check.run(),
                teams.run(),
                held.run(),
                rests.run(),
                _collect_garbage(scheduler),
            ]
            tasks = [group.create_task(job) for job in jobs]
            if self._leadership:
                tasks.append(group.create_task(self._join_election(self._leadership, scheduler)))
            taking_over = group.create_task(self._take_over(scheduler, policies, reflectors))
            self._can_stop_gracefully = True
            await self._stop.wait()
            taking_over.cancel()
            await self._shut_down(scheduler, policies, usage)
            if not self._leadership:
                await held.unmark_all(_COPY_GRACE_SECONDS)
            for task in tasks:
                task.cancel()

    async def _follow(self, kind: str, reflectors: Mapping[str, Reflector]) -> None:
        is_essential = kind in ESSENTIAL_KINDS
        if self._fail_at_start and not is_essential:
            # A wrong address or token is then one error, without a warning for each kind first.
            await reflectors["Node"].until_listed()
        await reflectors[kind].run(fail_at_start=self._fail_at_start and is_essential)

    async def _join_election(self, leadership: Leadership, scheduler: Scheduler) -> None:
        await scheduler.until_warm()  # a leader that cannot schedule yet would block the others
        log.info("caches are warm: joining the election")
        await leadership.run()

    async def _take_over(
        self, scheduler: Scheduler, policies: _Policies, reflectors: Mapping[str, Reflector]
    ) -> None:
        if self._leadership:
            await catch_up(reflectors["Pod"], await self._leadership.won())
            if scheduler.engine.cluster.devices.catalogue.classes:
                # Nothing but our own care keeps a device that the last leader gave from another.
                await reflectors["ResourceClaim"].list_again()
            await scheduler.until_warm()
            self._permit.grant()
        if not self._options.dry_run:
            policies.lead()
        await scheduler.lead(self._options.settings.scheduler_names)

    async def _shut_down(
        self, scheduler: Scheduler, policies: _Policies, usage: UsageKeeper
    ) -> None:
        log.info("stopping: finishing the binds in flight")
        is_settled = await scheduler.finish()
        storing_usage = asyncio.create_task(usage.finish(_COPY_GRACE_SECONDS))
        with suppress(TimeoutError):
            await asyncio.wait_for(policies.drain(), _COPY_GRACE_SECONDS)
        await storing_usage
        if self._leadership and is_settled:
            has_led = self._permit.is_held
            version = await version_to_hand_over(scheduler) if has_led else None
            await self._leadership.resign(version)
        elif self._leadership:
            log.warning("leaving the Lease to run out, as those binds may yet commit")
        await scheduler.finish_reports()

    def _readiness_problems(self) -> list[str]:
        """Why this instance could not schedule if it led. Called on the endpoints' thread."""
        if self._parts is None:
            return ["the credentials are not loaded yet"]
        scheduler, policies = self._parts
        behind = ", ".join(scheduler.kinds_behind())
        reasons = [
            "shutting down" if self._stop.is_set() else "",
            behind and f"not in step with the API server: {behind}",
            policies.problem,
            self._leadership.problem if self._leadership else "",
        ]
        return [reason for reason in reasons if reason]

    def _report_unavailable(self, policies: _Policies, kinds: Mapping[str, str]) -> None:
        self._metrics.unavailable_kinds = kinds
        policies.report_unavailable(kinds)

    def _report_findings(self, policies: _Policies, findings: Findings) -> None:
        self._metrics.cluster_warnings = len(findings.warnings or ())
        policies.report_findings(findings)

    def _take_sample(self) -> None:
        self._metrics.is_leading = self._permit.is_held
        if self._parts:
            self._parts[0].take_sample()

    def _policies(self, client: Client, use: Callable[[Bundle], None]) -> _Policies:
        origin = self._options.policies
        if isinstance(origin, FromDisk):
            return DiskPolicies(origin.paths, origin.bundle, use, self._metrics)
        return ConfigMapPolicies(
            client,
            origin.namespace,
            origin.name,
            use,
            self._metrics,
            fail_at_start=self._fail_at_start,
            has_election=self._leadership is not None,
        )
