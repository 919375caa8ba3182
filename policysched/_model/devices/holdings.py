"""Which devices are taken, by which claim, and which pods would have to go to free them.

A claim holds devices once the API server shows its allocation, while a write of one is in flight,
and from the moment that a pod is placed with one. A device is free only when none of these says
otherwise, so a pod's leaving frees nothing until its claim is seen released.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from msgspec import Struct

from policysched._model.devices.claims import DeviceChoice, DeviceClaim, Given
from policysched._model.devices.inventory import SEVERAL_NODES, Inventory
from policysched._model.devices.slices import DeviceId
from policysched._model.sharing import EMPTY, Amounts, Labels
from policysched._model.tables.columns import Floats, Mask, Rows
from policysched._model.tables.table import Table

# In place of the row of the one pod whose leaving would free a use.
_NOBODY, _SEVERAL_PODS, _RELEASING, _VACATED = -1, -2, -3, -4


class _Use(Struct, frozen=True, gc=False):
    labels: ClassVar[Labels] = EMPTY  # a table's rows have them

    claim: str
    device: DeviceId
    consumed: Amounts | None
    holder: int
    is_nominal: bool  # its holder is only nominated


class _Uses(Table[_Use]):
    def add(self, use: _Use) -> int:
        self._write(row := self._take_row(), use)
        return row

    def remove(self, row: int) -> None:
        self._write(row, None)
        self._spare_rows.append(row)


@dataclass(slots=True)
class _Account:
    shown: DeviceClaim | None = None
    in_flight: Counter[Given] = field(default_factory=Counter)
    users: dict[int, tuple[str, Given | None]] = field(default_factory=dict)  # by pod row
    nominees: dict[int, Given] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)  # UIDs of pods that had it, and have left
    absent: set[str] = field(default_factory=set)  # and those that a transaction has taken away
    holder: int = _NOBODY
    payer: str = ""  # the UID of the user that counts it
    rows: list[int] = field(default_factory=list)

    def allocations(self) -> Iterator[Given]:
        if self.shown and self.shown.given and not self._is_started_afresh(self.shown):
            yield self.shown.given
        yield from self.in_flight
        yield from (given for _, given in self.users.values() if given)

    def _is_started_afresh(self, shown: DeviceClaim) -> bool:
        """A transaction has taken away all of its pods, and has placed others that name it."""
        has_newcomers = self.absent and self.users and all(e for _, e in self.users.values())
        return bool(has_newcomers) and (self.absent | self.gone).issuperset(shown.reserved)


class Occupancy:
    """What is taken in one view. The arrays go by device."""

    def __init__(self, inventory: Inventory, uses: _Uses, devices: Rows, active: Mask) -> None:
        self._counters, self._size = inventory.counters(), inventory.size
        rows = np.flatnonzero(active & (devices >= 0))
        self._uses, self._rows, self._devices = uses, rows, devices.take(rows)
        is_whole = uses.numbers("whole", lambda each: each.consumed is None).take(rows)
        self.is_taken: Mask = self._sum(is_whole) > 0  # whole, by one claim
        self.in_use: Mask = self._sum(None) > 0
        names = uses.coded("names", lambda each: tuple(each.consumed or ())).dictionary.values
        self._used = {name: self._sum_of(name) for name in {n for e in names for n in e or ()}}

    @property
    def capacities(self) -> Collection[str]:
        """Those of which something may be used."""
        return self._used

    def used(self, name: str) -> Floats:
        return self._used[name] if name in self._used else np.zeros(self._size)

    @cached_property
    def has_unbounded_share(self) -> Mask:
        """One that consumes no capacity."""
        unbounded = self._uses.numbers(
            "unbounded", lambda e: e.consumed is not None and not any(e.consumed.values())
        )
        return self._sum(unbounded.take(self._rows)) > 0

    @cached_property
    def counters_left(self) -> Floats:
        totals, devices, counters, amounts, _ = self._counters
        return totals - np.bincount(counters, amounts * self.in_use.take(devices), len(totals))

    @cached_property
    def is_blocked(self) -> Mask:
        """The partitions whose counters other partitions have used up."""
        _, devices, counters, amounts, _ = self._counters
        blocked = np.zeros(self._size, np.bool_)
        blocked[devices[amounts > self.counters_left.take(counters)]] = True
        return blocked & ~self.in_use

    def differs_from(self, other: "Occupancy") -> Mask:
        """Both must be of one version of the inventory."""
        differs: Mask = (self.is_taken != other.is_taken) | (self.in_use != other.in_use)
        for name in {*self._used, *other._used}:
            differs |= self.used(name) != other.used(name)
        _, devices, counters, _, _ = self._counters
        differs[devices[(self.counters_left != other.counters_left).take(counters)]] = True
        return differs

    def _sum_of(self, name: str) -> Floats:
        amounts = self._uses.numbers(
            ("consumed", name), lambda e: (e.consumed or EMPTY).get(name, 0)
        )
        return self._sum(amounts.take(self._rows))

    def _sum(self, weights: Floats | None) -> Floats:
        return np.bincount(self._devices, weights, self._size).astype(np.float64, copy=False)


class Holdings:
    def __init__(self, inventory: Inventory) -> None:
        self.version = 0
        self.releasing: set[str] = set()  # claims whose pods have all left
        self.orphaned: set[str] = set()  # allocated claims that no pod we know of would free
        self._inventory = inventory
        self._accounts: dict[str, _Account] = {}
        self._uses = _Uses()
        self.shared: set[str] = set()  # claims of several placed pods
        self._freed_together: set[str] = set()  # those that their pods' leaving would free
        self._shares: dict[DeviceId, dict[int, tuple[str, Amounts]]] = {}  # by use
        self._change: Counter[tuple[DeviceId, Amounts | None, bool]] = Counter()
        self._device_rows: tuple[object, Rows] = (None, np.zeros(0, np.intp))

    def given_to(self, claim: str) -> Given | None:
        """None also where a transaction has taken away all of its pods."""
        account = self._accounts.get(claim)
        if account is None or account.holder == _VACATED:
            return None
        return next(account.allocations(), None)

    def is_kept(self, claim: str) -> bool:
        """Whether it would stay allocated if all of its placed pods left."""
        return self._accounts[claim].holder == _NOBODY

    def users_of(self, claim: str) -> dict[int, str]:
        """The UIDs of its placed pods, by row."""
        account = self._accounts.get(claim)
        return {row: uid for row, (uid, _) in account.users.items()} if account else {}

    def payer_of(self, claim: str) -> str | None:
        """Of its placed pods, the one that counts it."""
        users = self.users_of(claim).values()
        payer = self._accounts[claim].payer if users else ""
        return payer if payer in users else next(iter(users), None)

    def charge_to(self, claim: str, uid: str) -> bool:
        """Whether that is news."""
        account = self._accounts[claim]
        before, account.payer = account.payer, uid
        return before != uid

    def shares_of(self, device: DeviceId) -> Collection[tuple[str, Amounts]]:
        """Each with its claim. A nominee has none yet."""
        return self._shares.get(device, {}).values()

    def show(self, key: str, claim: DeviceClaim | None) -> None:
        account = self._account(key)
        account.shown = claim if claim and claim.given else None
        account.gone &= set(claim.reserved if claim else ())
        self._sync(key)

    def pin(self, choice: DeviceChoice, change: int) -> None:
        assert choice.given is not None
        account = self._account(choice.claim)
        account.in_flight[choice.given] += change
        account.in_flight = +account.in_flight
        self._sync(choice.claim)

    def enter(self, key: str, row: int, uid: str, given: Given | None, *, placed: bool) -> None:
        account = self._account(key)
        if placed:
            account.users[row] = uid, given
            account.payer = account.payer or uid
            account.gone.discard(uid)
            account.absent.discard(uid)
        elif given:
            account.nominees[row] = given
        self._sync(key)

    def leave(self, key: str, row: int, *, is_gone: bool, is_absent: bool) -> None:
        account = self._account(key)
        account.nominees.pop(row, None)
        if user := account.users.pop(row, None):
            account.gone.update(user[:1] * is_gone)
            account.absent.update(user[:1] * is_absent)
        self._sync(key)

    def reshared(self) -> set[DeviceId]:
        """The devices whose shares have changed since `take_freed`."""
        changes = (each for each, change in self._change.items() if change)
        return {device for device, consumed, _ in changes if consumed is not None}

    def take_freed(self) -> list[DeviceId]:
        """The devices of which less is held than at the last call.

        A nomination does not make up for a release, since the nominee waits to hear of it.
        """
        freed = [
            device
            for (device, consumed, is_nominal), change in self._change.items()
            if change < 0 and (not is_nominal or change + self._change[device, consumed, False] < 0)
        ]
        self._change.clear()
        return freed

    def occupancy(
        self,
        added: Rows,
        removed: Rows,
        hidden: Rows,
        *,
        anticipating: bool,
        without: Collection[str] = (),
    ) -> Occupancy:
        """Pods that are only `removed` free just the devices of their own node."""
        uses, devices = self._uses, self._devices()
        holders = uses.numbers("holder", lambda each: each.holder)
        is_nominal = uses.numbers("nominal", lambda each: each.is_nominal) > 0
        active = ~is_nominal & (holders != _VACATED)
        if anticipating:
            active &= holders != _RELEASING
        if len(added):
            active |= is_nominal & np.isin(holders, added)
        if len(hidden):
            active &= ~self._freed_by(hidden, holders)
        if len(removed) and self._inventory.size:
            is_local = self._inventory.node_rows.take(devices) != SEVERAL_NODES
            active &= ~(is_local & self._freed_by(np.concatenate([removed, hidden]), holders))
        active[self._rows_of(without)] = False
        return Occupancy(self._inventory, uses, devices, active)

    def claims_on(self, devices: Mask) -> set[str]:
        rows = self._devices()
        uses = map(self._uses.items.__getitem__, np.flatnonzero((rows >= 0) & devices.take(rows)))
        return {each.claim for each in uses if each}

    def _freed_by(self, pod_rows: Rows, holders: Floats) -> Mask:
        freed: Mask = np.isin(holders.astype(np.intp), pod_rows, kind="table")
        leaving = set(pod_rows.tolist()) if self._freed_together else set()
        emptied = (
            key for key in self._freed_together if leaving >= self._accounts[key].users.keys()
        )
        freed[self._rows_of(emptied)] = True
        return freed

    def _rows_of(self, claims: Iterable[str]) -> list[int]:
        return [row for key in claims if key in self._accounts for row in self._accounts[key].rows]

    def _devices(self) -> Rows:
        """By use: its device's row, or -1 for an empty row or a device that is not published."""
        column, inventory = self._uses.coded("device", lambda each: each.device), self._inventory
        key, rows = self._device_rows
        if key != (column.dictionary, inventory.version):
            rows = rows[:0]
        if len(rows) < len(column.dictionary):
            added = [inventory.row_of.get(e, -1) for e in column.dictionary.values[len(rows) :]]
            rows = np.concatenate([rows, added])
            self._device_rows = (column.dictionary, inventory.version), rows
        return rows.take(column.codes)

    def _account(self, key: str) -> _Account:
        return self._accounts.get(key) or self._accounts.setdefault(key, _Account())

    def _sync(self, key: str) -> None:
        account, uses = self._accounts[key], self._uses
        holder = account.holder = _holder_of(account)
        (self.releasing.add if holder == _RELEASING else self.releasing.discard)(key)
        is_orphaned = holder == _NOBODY and account.shown and account.shown.given
        (self.orphaned.add if is_orphaned else self.orphaned.discard)(key)
        (self._freed_together.add if holder == _SEVERAL_PODS else self._freed_together.discard)(key)
        (self.shared.add if len(account.users) > 1 else self.shared.discard)(key)
        held = {given.results: (holder, False) for given in account.allocations()}
        for row, given in account.nominees.items():
            held.setdefault(given.results, (row, True))
        wanted = [
            _Use(key, each.device, each.consumed, *whose)
            for results, whose in held.items()
            for each in results
            if not each.is_admin
        ]
        old = [uses.items[row] for row in account.rows]
        if wanted != old:
            self.version += 1
            self._change.subtract((e.device, e.consumed, e.is_nominal) for e in old if e)
            self._change.update((e.device, e.consumed, e.is_nominal) for e in wanted)
            for row, use in zip(account.rows, old, strict=True):
                uses.remove(row)
                if use and row in (shares := self._shares.get(use.device, {})):
                    del shares[row]
                    if not shares:
                        del self._shares[use.device]
            account.rows = list(map(uses.add, wanted))
            for row, use in zip(account.rows, wanted, strict=True):
                if use.consumed is not None and not use.is_nominal:
                    self._shares.setdefault(use.device, {})[row] = key, use.consumed
        if not (account.shown or account.in_flight or account.users or account.nominees):
            del self._accounts[key]


def _holder_of(account: _Account) -> int:
    reserved = set(account.shown.reserved) if account.shown else set()
    present = {uid for uid, _ in account.users.values()}
    if reserved - present - account.gone - account.absent:
        return _NOBODY
    if account.users:
        return next(iter(account.users)) if len(account.users) == 1 else _SEVERAL_PODS
    return _VACATED if account.absent else _RELEASING if reserved else _NOBODY
