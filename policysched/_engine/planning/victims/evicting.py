"""The search's strategy for a preemptor: free room where there is any, else the cheapest victims.

Victims are worked out for all nodes once. What was found for one member then serves the next of its
class, except on the nodes that the step between them affected.
"""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import FreeRoom, Option, Request, Step
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.search.classes import MemberClass
from policysched._engine.planning.victims.candidates import Candidates, Victims, outranked
from policysched._engine.planning.victims.swaps import keeps_covers
from policysched._engine.state.pending import PendingPod
from policysched._model import NO_ROWS, AssignedPod, Mask, Rows, View


class _Known(NamedTuple):
    candidates: Candidates
    valid: Mask  # the nodes for which they still hold

    def cheapest_first(self, among: Mask, ready: Mask) -> Iterator[tuple[list[float], int, Rows]]:
        """Each node's cost, row and victims."""
        ranking, victims, victim_nodes = self.candidates
        nodes, start = ranking.nodes, 0
        while (usable := (self.valid & among & ready).take(nodes[start:])).any():
            position = start + int(usable.argmax())
            row = int(nodes[position])
            yield ranking.cost_at(position), row, victims[victim_nodes == row]
            start = position + 1


class _State(NamedTuple):
    gone: Rows
    victims: tuple[AssignedPod, ...]  # the same pods, whose rows may have been used again
    known: Mapping[MemberClass, Sequence[_Known]]


class Evicting:
    def __init__(
        self,
        placer: Placer,
        budget: Budget,
        evictable: Callable[[], Rows],
        request: Request,
        *,
        is_move: bool = False,
    ) -> None:
        """`evictable` gives the pods that the leader may evict. Other members may evict fewer."""
        self._leader = request.leader
        self._members = request.members
        self._is_move = is_move
        self._placer = placer
        self._budget = budget
        self._evictable = evictable
        self._free = FreeRoom(placer, placer.actual)
        self._states = [_State(NO_ROWS, (), {})]  # by depth
        self._is_first = True

    @cached_property
    def _victims(self) -> Victims:
        """First read before any pod is evicted, and not at all if the bound refutes the search."""
        before = self._placer.work
        pools, nodes = {each.standing.pools for each in self._members}, self._placer.candidates()
        if len(pools) == 1 and (own := pools.pop()) is not None:
            nodes = self._placer.cluster.pools.nodes_in(own)
        rows, now = self._evictable(), self._leader.now
        victims = Victims(self._placer, rows, nodes, now, is_move=self._is_move)
        self._budget.extend(self._placer.work - before)
        return victims

    def view(self) -> View:
        return View(self._placer.cluster, hidden=self._evictable())

    def reach(self, pending: PendingPod) -> Mask:
        return self._placer.candidates()

    def options(self, step: Step, among: Mask) -> Iterator[Option]:
        state = self._states[step.depth]
        unoffered = np.ones_like(among)
        for option in self._free.options(step, among):
            unoffered[option.row] = False
            self._descend(step, state, option.row, NO_ROWS)
            yield option
        if not (step.member.may_preempt and (among & unoffered).any()):
            return
        known = state.known.get(step.member_class, ())
        ready = self._still_enough(step.member, known, among & unoffered)
        unknown = among & unoffered & ~ready
        # An affected node may now be the cheapest, but finding that out is worth only so much.
        if not self._budget.is_half_left:
            yield from self._cheapest_first(step, state, known, among, ready)
        if (unknown & among).any():
            fresh = self._work_out(step.member, unknown & among, state.gone)
            known = [*(_Known(found, valid & ~fresh.valid) for found, valid in known), fresh]
            ready |= fresh.valid
        yield from self._cheapest_first(step, state, known, among, ready)

    def _still_enough(self, member: PendingPod, known: Sequence[_Known], among: Mask) -> Mask:
        """A sibling can also close a node from afar, as spread does until the others catch up."""
        if not known:
            return np.zeros_like(among)
        rows = [found.victims[valid.take(found.victim_nodes)] for found, valid in known]
        among = among & np.any([each.valid for each in known], axis=0)
        return self._victims.fits_without(member, np.concatenate(rows), among)

    def _beyond(self, member: PendingPod) -> Rows:
        """The pods that the leader may evict and this member may not."""
        if self._is_move or member.precedence == self._leader.precedence:
            return NO_ROWS
        return np.setdiff1d(self._evictable(), outranked(self._placer, member))

    def _work_out(self, member: PendingPod, among: Mask, gone: Rows) -> _Known:
        before = self._placer.work
        candidates = self._victims.candidates(member, among, gone, self._beyond(member))
        if self._is_first:  # however much this takes, there is no preemption without it
            self._budget.extend(self._placer.work - before)
            self._is_first = False
        valid = np.zeros_like(among)
        valid[candidates.ranking.nodes] = True
        return _Known(candidates, valid)

    def _cheapest_first(
        self, step: Step, state: _State, known: Sequence[_Known], among: Mask, ready: Mask
    ) -> Iterator[Option]:
        """Takes the nodes that it has dealt with out of `ready`."""
        beyond = self._beyond(step.member)
        state = state._replace(known={**state.known, step.member_class: known})
        for _, row, on_node in heapq.merge(*(each.cheapest_first(among, ready) for each in known)):
            if not among[row]:
                continue
            ready[row] = False
            if (rows := self._victims_on(row, on_node, step.member, state, beyond)) is not None:
                self._descend(step, state, row, rows)
                yield Option(row, self._uids(rows))
            elif not self._budget.allows_more():
                return

    def _victims_on(
        self, row: int, cheapest: Rows, member: PendingPod, state: _State, beyond: Rows
    ) -> Rows | None:
        """With the gangs that they break. Others are tried if the cheapest would shrink a cover."""
        placer, enough = self._placer, list[set[int]]()
        others = self._victims.other_choices(row, member, state.gone) if member.may_swap else ()
        for chosen in chain([cheapest], others):
            if any(each.issubset(chosen.tolist()) for each in enough):
                continue
            rows = self._victims.with_broken_gangs(chosen, state.gone)
            placer.work += len(rows)
            may_go = not (len(beyond) and np.isin(rows, beyond).any())
            if may_go and placer.would_fit([(member, row)], without=self._uids(rows)):
                going = chain(state.victims, map(placer.cluster.pods.assigned, rows))
                if keeps_covers(placer, (self._leader, row), going):
                    return rows
                enough.append(set(chosen.tolist()))
            if member.may_swap and not self._budget.allows_more():
                break
        return None

    def _uids(self, rows: Rows) -> tuple[str, ...]:
        return tuple(self._placer.cluster.pods.assigned(each).pod.uid for each in rows)

    def _descend(self, step: Step, state: _State, row: int, victims: Rows) -> None:
        """Records what will be known once this option is taken."""
        unaffected = np.ones(self._placer.cluster.nodes.size, np.bool_)
        unaffected[row] = False
        unaffected[self._victims.nodes_affected_by(victims, state.gone)] = False
        known = {
            member_class: [
                _Known(found, rest) for found, valid in each if (rest := valid & unaffected).any()
            ]
            for member_class, each in state.known.items()
        }
        pods = (*state.victims, *map(self._placer.cluster.pods.assigned, victims))
        gone = np.concatenate([state.gone, victims])
        self._states[step.depth + 1 :] = [_State(gone, pods, known)]
