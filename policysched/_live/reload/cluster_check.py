"""Holds the bundle in force against the cluster's nodes, as `validate -f` does."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from policysched._compiler import Bundle
from policysched._engine import DuePod
from policysched._language import Diagnostic
from policysched._live.reload.loading import log_warnings
from policysched._live.scheduler import Scheduler
from policysched._simulator import ClusterChecker

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 60.0
_NO_NODES_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Findings:
    bundle: str  # its hash
    at: float
    warnings: Sequence[Diagnostic] | None  # None if it could not be checked, as with no nodes
    due: Sequence[DuePod] = ()


class ClusterCheck:
    """Reports on each new bundle, and after that only when its findings change."""

    def __init__(self, scheduler: Scheduler, report: Callable[[Findings], None]) -> None:
        self._scheduler = scheduler
        self._report = report
        self._bundle_changed = asyncio.Event()
        self._last: Findings | None = None

    def bundle_changed(self) -> None:
        self._last = None
        self._bundle_changed.set()

    async def run(self) -> None:
        await self._bundle_changed.wait()
        engine = self._scheduler.engine
        while True:
            await self._scheduler.until_warm()
            self._bundle_changed.clear()
            bundle, has_nodes = engine.bundle, engine.cluster.nodes.count > 0
            warnings, due = None, list[DuePod]()
            try:
                warnings = await self._check(bundle) if has_nodes else None
                due = engine.due_pods()
            except Exception:  # advice must never stop the scheduler
                log.exception("cannot check bundle %s against the cluster", bundle.hash)
            if not self._bundle_changed.is_set():
                self._note(Findings(bundle.hash, time.time(), warnings, due))
            with suppress(TimeoutError):
                async with asyncio.timeout(_REFRESH_SECONDS if has_nodes else _NO_NODES_SECONDS):
                    await self._bundle_changed.wait()

    async def _check(self, bundle: Bundle) -> list[Diagnostic]:
        checker = ClusterChecker(self._scheduler.engine_now(), time.time(), pods_change=True)
        checker.check_declarations(bundle)
        await asyncio.to_thread(checker.check_labels, bundle.checked)
        for rule in (rule for policy in bundle.checked.policies for rule in policy.rules):
            if self._bundle_changed.is_set():
                break
            checker.check_rule(rule)
            await asyncio.sleep(0)
        return sorted(checker.report.warnings, key=_place)

    def _note(self, found: Findings) -> None:
        last, self._last = self._last, found
        if last and (last.warnings, last.due) == (found.warnings, found.due):
            return
        known = set(map(_place, last.warnings or ())) if last else set()
        log_warnings([each for each in found.warnings or () if _place(each) not in known])
        if known and found.warnings == []:
            log.info("the cluster gives no more warnings about bundle %s", found.bundle)
        self._report(found)


def _place(warning: Diagnostic) -> tuple[str, int, int, str]:
    return warning.span.file, warning.span.line, warning.span.column, warning.code
