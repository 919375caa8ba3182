"""Keeps autoscalers from removing the nodes on which room is reserved, for as long as it is.

Each look compares the reservations with the marks that the watch shows. So nothing is remembered
that a crash could lose, and a new leader tidies up after the last.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Set
from contextlib import suppress

from policysched._engine import PodState, Settings
from policysched._kube import Client, mark_node
from policysched._live.scheduler import Scheduler
from policysched._live.writers.outbox import Outbox
from policysched._model import KEEPING_ANNOTATIONS, Node, Object

log = logging.getLogger(__name__)

# Most reservations end sooner than this. Karpenter takes 15 s from choosing a node to removing it.
_SETTLE_SECONDS = 3.0
_LOOK_SECONDS, _RETRY_SECONDS = 1.0, 5.0
_WRITES_PER_LOOK, _BURST = 4, 64


class HeldNodes:
    def __init__(self, client: Client, scheduler: Scheduler, settings: Settings) -> None:
        self._client = client
        self._scheduler, self._engine = scheduler, scheduler.engine
        self._names = settings.scheduler_names or frozenset(["policysched"])
        self._hold_after = settings.hold_after
        self._marked: set[str] = set()
        self._settled: set[str] = set()  # a hold needs no write: they lack nothing, or are not ours
        self._due: dict[str, float] = {}  # the nodes that differ from what they should be
        self._inherited: dict[str, list[str]] = {}  # the last leader's holders, by node
        self._outbox: Outbox[tuple[str, bool]] = Outbox(
            "the annotations of held nodes",
            self._write,
            scheduler.urgent,
            longest_delay=2.0,
            workers=4,
        )

    def observe(self, node: Object) -> None:
        assert isinstance(node, Node)
        self._marked.discard(node.name)
        self._settled.discard(node.name)
        if mark := node.mark:
            if is_ours := mark.is_by(self._names):
                self._marked.add(node.name)
            if not is_ours or {*mark.added, *node.annotations}.issuperset(KEEPING_ANNOTATIONS):
                self._settled.add(node.name)

    async def run(self) -> None:
        if self._client.permit.dry_run:
            return
        await self._scheduler.until_deciding()
        self._inherit()
        inherited_until = time.monotonic() + self._hold_after + _SETTLE_SECONDS
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._outbox.run())
            allowance = _BURST
            while True:
                if time.monotonic() > inherited_until:
                    self._inherited = {}
                allowance = min(allowance - self._look(allowance) + _WRITES_PER_LOOK, _BURST)
                await asyncio.sleep(_LOOK_SECONDS)
                await self._scheduler.until_deciding()

    async def unmark_all(self, seconds: float) -> None:
        """For a scheduler that stops, and has no standby to take its holds over."""
        if self._client.permit.dry_run:
            return
        for name in self._marked.union(self._due):
            self._outbox.put(name, (name, False))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._outbox.drain(), seconds)
        if left := len(self._outbox):
            log.warning("stopping with %d nodes still annotated; run `policysched cleanup`", left)

    def _inherit(self) -> None:
        """A process that has just started holds nothing until it has seen a job wait."""
        holders = defaultdict(list)
        for pod in self._engine.pods() if self._marked else ():
            if pod.hold and pod.hold.node in self._marked:
                holders[pod.hold.node].append(pod.uid)
        self._inherited = dict(holders)

    def _held(self) -> Set[str]:
        state = self._engine.state
        awaited = (e for e, uids in self._inherited.items() if PodState.PENDING in map(state, uids))
        return {*self._engine.reserved_nodes(), *awaited}

    def _look(self, allowance: int) -> int:
        """Returns how many writes it has asked for."""
        now, held, exists = time.monotonic(), self._held(), self._engine.cluster.nodes.get
        self._marked = set(filter(exists, self._marked))
        self._settled = set(filter(exists, self._settled))
        wrong = filter(exists, (held - self._settled) | (self._marked - held))
        self._due = {name: self._due.get(name, now + _SETTLE_SECONDS) for name in wrong}
        ripe = sorted((at, name) for name, at in self._due.items() if at <= now)[:allowance]
        for _, name in ripe:
            self._due[name] = now + _RETRY_SECONDS
            self._outbox.put(name, (name, name in held))
        return len(ripe)

    async def _write(self, item: tuple[str, bool]) -> None:
        await mark_node(self._client, item[0], self._names, is_held=item[1])
