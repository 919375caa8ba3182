"""What evicting a gang's member means for the gang: it loses its surplus first, or goes whole."""

from collections.abc import Mapping
from copy import copy
from typing import NamedTuple

import numpy as np

from policysched._engine.planning.victims.guests import Guests
from policysched._engine.state.gangs.index import Gangs
from policysched._model import NO_ROWS, Cluster, Floats, Mask, Rows, place_in_group


class Loss(NamedTuple):
    """Some victims, of which those that break a gang stand for all of its members."""

    victims: Rows
    is_spare: Mask
    breaking: Rows  # positions in `victims`
    together: Rows  # for each of those, how many victims on its node are of its gang
    members: Rows
    codes: Rows  # of gangs, by row of the pod table
    guests: Guests

    def share_of(self, column: Floats) -> Floats:
        """Each victim's value, or its part of its broken gang's sum."""
        values = column.take(self.victims)
        if len(self.breaking):
            sums = np.bincount(self.codes[self.members], column[self.members])
            values[self.breaking] = sums[self.codes[self.victims[self.breaking]]] / self.together
        return values + self.guests.along_with(self.victims, column) if self.guests else values

    def highest(self, column: Floats) -> Floats:
        """Each victim's value, or the highest in its broken gang."""
        values = column.take(self.victims)
        if len(self.breaking):
            highest = np.full(self.codes.max() + 1, -np.inf)
            np.maximum.at(highest, self.codes[self.members], column[self.members])
            values[self.breaking] = highest[self.codes[self.victims[self.breaking]]]
        return values


class VictimGangs:
    """Its arrays go by a gang's code in the pod table.

    Code 0 stands for no gang, and also for one with a single pod that needs no other. A role that
    has a minimum has a code and a surplus too, and a member is spare only within both surpluses.
    """

    def __init__(
        self, cluster: Cluster, gangs: Gangs, evictable: Rows, *, go_whole: bool = False
    ) -> None:
        pods = self._pods = cluster.pods
        (must_keep, roles), codes = gangs.must_keep(cluster), pods.gangs().codes
        count = len(must_keep)
        in_gang = pods.counted & (must_keep > 0).take(codes)
        is_member = in_gang & (pods.terminating() == 0)
        members = self._members = np.flatnonzero(is_member)
        self._codes = np.where(is_member, codes, 0)
        self._gone = NO_ROWS
        self._sizes = np.bincount(codes[members], minlength=count)
        self._surplus = np.maximum(self._sizes - must_keep, 0) * (not go_whole)
        self._surplus[0] = np.inf
        self._roles, self._role_surplus = _roles(cluster, gangs, {} if go_whole else roles)
        guests = self._guests = Guests(cluster)
        stays = np.ones(pods.size, np.bool_)
        stays[evictable] = False
        at_stake, self._kept = ~stays[guests.payers], NO_ROWS
        while True:  # a guest may keep its payer, the payer its gang, and that gang other guests
            self._can_go_whole = np.bincount(codes[stays & is_member], minlength=count) == 0
            is_stuck = stays[guests.rows] | self.is_protected(guests.rows)
            if len(kept := guests.payers[is_stuck]) <= len(self._kept):
                break
            self._kept, stays[kept] = kept, True
        stays &= is_member
        staying = np.flatnonzero(stays)
        at_risk = np.bincount(self._codes[evictable], minlength=count) > 0
        # They keep siblings, or their claim's payer, from eviction.
        self.protectors = np.concatenate(
            [staying[at_risk.take(codes[staying])], guests.rows[is_stuck & at_stake]]
        )

    @property
    def has_any(self) -> bool:
        return bool(len(self._members))

    def without(self, gone: Rows) -> "VictimGangs":
        if not (self._codes[gone].any() or self._guests):
            return self
        after = copy(self)
        losses = np.bincount(self._codes[gone], minlength=len(self._sizes))
        after._gone = np.concatenate([self._gone, gone])
        after._sizes = self._sizes - losses
        after._surplus = np.maximum(self._surplus - losses, 0)
        after._role_surplus = np.maximum(self._role_surplus - self._role_losses(gone), 0)
        return after

    def is_essential(self, rows: Rows) -> Mask:
        """`rows` go from the most important to the least, and the least are the surplus."""
        essential = self._exceeds(rows, self._roles, self._role_surplus)
        essential[~essential] = self._exceeds(rows[~essential], self._codes, self._surplus)
        return essential

    def is_protected(self, rows: Rows) -> Mask:
        """It has a guest that may not be evicted, or would break a gang with such a member."""
        protected: Mask = ~self._can_go_whole[self._codes[rows]]
        protected[protected] = self.is_essential(rows[protected])
        return protected | np.isin(rows, self._kept) if len(self._kept) else protected

    def has_spares(self, rows: Rows) -> Mask:
        """Whether each is in a gang that could lose a member."""
        codes = self._codes[rows]
        return np.logical_and(codes > 0, self._surplus[codes] > 0)

    def at_stake(self, column: Floats) -> Floats:
        """By row of the pod table: the sum over its gang if that has no spares, or else its own."""
        if not len(self._members):
            return column
        totals = np.bincount(self._codes, column, len(self._sizes))
        return np.where(self._surplus[self._codes] == 0, totals[self._codes], column)

    def loss(self, victims: Rows) -> Loss:
        """What evicting each node's victims, on that node alone, would take with them."""
        in_gang = np.flatnonzero(self._codes[victims])
        rows = victims[in_gang]
        codes, together = self._codes[rows], self._beside(rows, self._codes)
        breaks = together > self._surplus[codes]
        if (roles := self._roles[rows]).any():
            beyond_role = self._beside(rows, self._roles) > self._role_surplus[roles]
            pairs = self._on_node(rows, self._codes)
            breaks |= np.isin(pairs, pairs[beyond_role])
        is_spare = np.zeros(len(victims), np.bool_)
        is_spare[in_gang[~breaks]] = True
        members = self._not_gone(self._members) if breaks.any() else NO_ROWS
        return Loss(
            victims, is_spare, in_gang[breaks], together[breaks], members, self._codes, self._guests
        )

    def loss_of_plan(self, victims: Rows) -> Loss:
        """For victims that already include every member of the gangs that they break."""
        codes = self._codes[victims]
        is_left = np.bincount(codes, minlength=len(self._sizes)) < self._sizes
        return Loss(
            victims,
            is_left[codes] & (codes > 0),
            NO_ROWS,
            NO_ROWS,
            NO_ROWS,
            self._codes,
            self._guests,
        )

    def with_broken_gangs(self, victims: Rows) -> Rows:
        """And with the guests of the claims that any of those pay for."""
        victims = self._with_siblings(victims)
        while self._guests and len(
            more := np.setdiff1d(self._guests.of(victims), [*victims, *self._gone])
        ):
            victims = self._with_siblings(np.concatenate([victims, more]))
        return victims

    def _with_siblings(self, victims: Rows) -> Rows:
        losses = np.bincount(self._codes[victims], minlength=len(self._sizes))
        broken = losses > self._surplus
        short = self._role_losses(victims) > self._role_surplus
        broken[self._codes[victims[short[self._roles[victims]]]]] = True
        return np.union1d(victims, self._members_of(broken)) if broken.any() else victims

    def repriced_by(self, victims: Rows) -> Rows:
        """The pods that may cost more to evict once these have gone."""
        losses = np.bincount(self._codes[victims], minlength=len(self._sizes))
        shrunk = (losses > 0) & (losses <= self._surplus) & (self._sizes > 0)
        if not shrunk.any():
            return NO_ROWS
        members = self._members_of(shrunk)
        left = (self._surplus - losses)[self._codes[members]]
        dearer = (self._beside(members, self._codes) > left) | (self._roles[members] > 0)
        return np.extract(dearer, members)

    def _role_losses(self, victims: Rows) -> Rows:
        return np.bincount(self._roles[victims], minlength=len(self._role_surplus))

    def _exceeds(self, rows: Rows, codes: Rows, surpluses: Floats) -> Mask:
        """Which of these would be too many to lose from their node, counting from the last."""
        surplus = surpluses[codes[rows]]
        exceeds: Mask = surplus == 0
        from_last = np.flatnonzero((surplus > 0) & (surplus < np.inf))[::-1]
        places = place_in_group(self._on_node(rows[from_last], codes))
        exceeds[from_last] = places >= surplus[from_last]
        return exceeds

    def _members_of(self, gangs: Mask) -> Rows:
        return self._not_gone(self._members[gangs[self._codes[self._members]]])

    def _not_gone(self, rows: Rows) -> Rows:
        return rows[np.isin(rows, self._gone, invert=True)]

    def _beside(self, rows: Rows, codes: Rows) -> Rows:
        """For each, how many of them have its code and are on its node."""
        pairs = self._on_node(rows, codes)
        _, group, counts = np.unique(pairs, return_inverse=True, return_counts=True)
        return counts.take(group)

    def _on_node(self, rows: Rows, codes: Rows) -> Rows:
        """One number for each pair of a node and a code."""
        width = max(len(self._sizes), len(self._role_surplus))
        pairs: Rows = self._pods.node_rows[rows] * width + codes[rows]
        return pairs


def _roles(
    cluster: Cluster, gangs: Gangs, minimums: Mapping[int, Mapping[str, int]]
) -> tuple[Rows, Floats]:
    """A code for each row of the pod table, which is 0 for no role, and each code's surplus."""
    codes, surplus = np.zeros(cluster.pods.size, np.intp), [np.inf]
    names = cluster.pods.gangs().dictionary.values
    for gang_code, roles in minimums.items():
        rows: dict[str | None, list[int]] = {role: [] for role in roles}
        gang = gangs.get(names[gang_code])
        for uid, member in gang.placed.items() if gang else ():
            if member.membership.role in rows and cluster.placed(uid):
                rows[member.membership.role].append(cluster.row_of(uid))
        for role, must_keep in roles.items():
            codes[rows[role]] = len(surplus)
            surplus.append(max(len(rows[role]) - must_keep, 0))
    return codes, np.array(surplus)
