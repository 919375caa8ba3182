"""Finding a volume, existing or to be provisioned, for each claim that waits for its first pod."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from policysched._model import (
    AssignedPod,
    Claim,
    Cluster,
    Floats,
    Mask,
    NodeTable,
    Pod,
    Pool,
    Reach,
    Rows,
    View,
    Volume,
    VolumeChoice,
    Want,
    choices_of,
    satisfying,
)
from policysched._plugins.protocols import Attempt
from policysched._plugins.volumes.claims import sort_claims


def reached_by(reach: Reach, nodes: NodeTable) -> Mask:
    mask = np.zeros(nodes.size, np.bool_)
    for selector in reach:
        mask |= nodes.selected_by(selector)
    return mask


class _Match(NamedTuple):
    """How one claim can be served, on every node."""

    claim: Claim
    existing: Mask  # where there is a volume for it
    to_provision: Mask  # where one would have to be made; elsewhere it cannot be served at all
    volume: str = ""  # the existing volume, if it is the same for all nodes
    pool_rows: Rows | None = None  # and otherwise, each node's


class Matching:
    """The claims of one pod, matched on every node at once.

    A claim that is being provisioned for one node keeps other pods to that node until it is bound.
    A gang cannot wait for that, so its members may take a claim for many nodes to any of them.
    """

    def __init__(self, claims: Sequence[Claim], view: View, *, in_gang: bool) -> None:
        self._in_gang = in_gang
        self._view = view
        self._storage = view.cluster.storage
        self._nodes = view.cluster.nodes
        self._taken: dict[str, list[Rows]] = {}  # by class: what the pod's smaller claims took
        tied = [(claim, node) for claim in claims if (node := self._selected_node(claim))]
        self._matches = [self._on_one_node(claim, node) for claim, node in tied]
        self._matches += [self._match(claim) for claim in claims if not self._selected_node(claim)]

    def outcome(self) -> tuple[Mask, Mask]:
        """Where volumes can be found, and where there is space. No node fails both."""
        found = np.ones(self._nodes.size, np.bool_)
        space = found.copy()
        for match in self._matches:
            found &= match.existing | match.to_provision
        for claim, _, to_provision, *_ in self._matches:
            needed = to_provision & found & space
            allowed = reached_by(self._storage.classes[claim.storage_class].reach, self._nodes)
            found &= ~needed | allowed
            space &= ~(needed & allowed) | self._has_space(claim)
        return found, space

    def choices(self, row: int) -> tuple[VolumeChoice, ...]:
        return tuple(self._choice(match, row) for match in self._matches)

    def supply(self) -> Floats:
        """No node has volumes for more pods than this, if each brings claims like these."""
        most = np.full(self._nodes.size, np.inf)
        for claim in (match.claim for match in self._matches):
            if pool := self._storage.free_volumes.get(claim.storage_class):
                wanted = _suiting(pool, claim.want) & ~self._spoken_for(pool, claim)
                copies = sum(match.claim.want == claim.want for match in self._matches)
                stock = pool.reaching(self._nodes, wanted) // copies
                reach = self._storage.classes[claim.storage_class].reach
                np.minimum(most, stock, out=most, where=~reached_by(reach, self._nodes))
        return most

    def _choice(self, match: _Match, row: int) -> VolumeChoice:
        claim = match.claim
        if not match.existing[row]:
            return VolumeChoice(
                claim.key, node=self._selected_node(claim) or self._nodes.names[row]
            )
        if match.pool_rows is None:
            return VolumeChoice(claim.key, volume=match.volume)
        volume = self._storage.free_volumes[claim.storage_class].items[match.pool_rows[row]]
        assert volume is not None
        return VolumeChoice(claim.key, volume=volume.name)

    def _selected_node(self, claim: Claim) -> str:
        choice = self._storage.choice_for(claim)
        return claim.selected_node or (choice.node if choice else "")

    def _on_one_node(self, claim: Claim, node: str) -> _Match:
        there = self._nodes.name_column().among((node,))
        if self._in_gang and claim.spans_nodes:
            there = self._nodes.present
        return _Match(claim, np.zeros_like(there), there)

    def _match(self, claim: Claim) -> _Match:
        storage, nodes = self._storage, self._nodes
        nowhere = np.zeros(nodes.size, np.bool_)
        if choice := storage.choice_for(claim):  # another pod's, so nothing else will do
            volume = storage.volumes.get(choice.volume)
            reached = reached_by(volume.reach, nodes) if volume else nowhere
            return _Match(claim, reached, nowhere, choice.volume)
        if volume := storage.earmarked_for(claim):
            reached = reached_by(volume.reach, nodes)
            return _Match(claim, reached, ~reached, volume.name)
        pool = storage.free_volumes.get(claim.storage_class)
        if pool is None:
            return _Match(claim, nowhere, ~nowhere)
        taken = self._taken.setdefault(claim.storage_class, [])
        wanted = _suiting(pool, claim.want) & ~self._spoken_for(pool, claim)
        rows = pool.smallest(nodes, wanted, taken)
        taken.append(rows)
        return _Match(claim, rows >= 0, rows < 0, pool_rows=rows)

    def _spoken_for(self, pool: Pool[Volume], claim: Claim) -> Mask:
        """Evicting a pod unbinds none of its volumes, so a what-if can only add to these."""
        chosen = self._storage.chosen
        if not chosen:
            return np.zeros(pool.size, np.bool_)
        codes = chosen.translate(pool.coded("name", lambda volume: volume.name))
        rows, names = chosen.columns()
        binding = self._view.cluster.pods.counted.take(rows)
        if len(
            self._view.added
        ):  # a nominee that shares this claim does not compete for its volume
            rivals = np.setdiff1d(self._view.added, self._storage.users.rows(claim.key))
            binding |= np.isin(rows, rivals)
        held = np.zeros(len(names.dictionary), np.bool_)
        held[names.codes[binding]] = True
        return held.take(codes)

    def _has_space(self, claim: Claim) -> Mask | bool:
        storage = self._storage
        driver = storage.drivers.get(storage.classes[claim.storage_class].provisioner)
        if not (driver and driver.reports_capacity and claim.want.size):
            return True
        pool = storage.capacities.get(claim.storage_class)
        if pool is None:
            return False
        return pool.reaching(self._nodes, pool.sizes() >= claim.want.size) > 0


class VolumeAllocator:
    def serves(self, pod: Pod) -> bool:
        return bool(pod.mounts)

    def choose(
        self, attempt: Attempt, row: int, later: Sequence[Attempt]
    ) -> tuple[VolumeChoice, ...]:
        pod, view = attempt.pod, attempt.view
        claims = sort_claims(pod, view.cluster.storage)
        if isinstance(claims, str) or not claims.waiting:
            return ()
        matching = Matching(claims.waiting, view, in_gang=True)  # the filter has had its say
        found, space = matching.outcome()
        return matching.choices(row) if found[row] and space[row] else ()

    def reserve(self, cluster: Cluster, pod_row: int) -> None:
        cluster.storage.pod_added(pod_row)

    def release(self, cluster: Cluster, pod_row: int) -> None:
        cluster.storage.pod_leaving(pod_row)

    def unwritten(self, cluster: Cluster, assigned: AssignedPod) -> tuple[VolumeChoice, ...]:
        claims = cluster.storage.claims
        return tuple(
            choice
            for choice in choices_of(assigned)
            if (claim := claims.get(choice.claim)) and not claim.bound
        )


def _suiting(pool: Pool[Volume], want: Want) -> Mask:
    """`Volume.suits`, for the whole pool."""
    modes = pool.coded("access modes", lambda volume: volume.access_modes)
    needed = want.access_modes
    mask: Mask = modes.map(needed, lambda has: has is not None and needed <= has, np.bool_)
    mask &= pool.coded("format", lambda volume: volume.format).among((want.format,))
    mask &= pool.sizes() >= want.size
    for requirement in want.selector.requirements:
        mask &= satisfying(pool.label(requirement.key), requirement)
    return mask
