"""The cluster's devices and claims, kept in step with its objects and its pods."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from policysched._model.changes import Change, Event
from policysched._model.devices.catalogue import IMPLICIT_RESOURCE, Catalogue
from policysched._model.devices.claims import DeviceChoice, DeviceClaim
from policysched._model.devices.clashes import Clashes
from policysched._model.devices.counting import (
    cards_of,
    has_least_changed,
    load_of,
    spanning_cards,
    supply_of,
    with_devices,
)
from policysched._model.devices.holdings import Holdings, Occupancy
from policysched._model.devices.inventory import SEVERAL_NODES
from policysched._model.devices.needs import Needed, claim_keys, extended_claim_of, needs_of
from policysched._model.devices.slices import DeviceClass, DeviceId, Slice, TaintRule
from policysched._model.objects.pod import Pod
from policysched._model.objects.records import Record
from policysched._model.sharing import Memo
from policysched._model.tables.columns import Mask, Rows
from policysched._model.tables.nodes import NodeTable
from policysched._model.tables.pods import AssignedPod, PodTable


class _Entry(NamedTuple):
    keys: list[str]
    is_tentative: bool


def device_choices(assigned: AssignedPod) -> list[DeviceChoice]:
    return [each for each in assigned.allocations if isinstance(each, DeviceChoice)]


class Devices:
    def __init__(self, nodes: NodeTable, pods: PodTable, gpu_drivers: Collection[str]) -> None:
        self.catalogue = Catalogue(nodes, gpu_drivers)
        self.inventory = self.catalogue.inventory
        self.holdings = Holdings(self.inventory)
        self.clashes = Clashes(self.inventory)
        self.claims: dict[str, DeviceClaim] = {}
        self.tentative: dict[int, None] = {}  # the rows of pods that a transaction has placed
        self.has_any = False  # whether a slice, a class or a claim was ever seen
        self._nodes = nodes
        self._pods = pods
        self._entries: dict[int, _Entry] = {}  # by pod row
        self._absent: set[str] = set()
        self._is_anticipating = False
        self._is_reclassified = False
        self._have_offers_changed = False
        self._occupancies = Memo(4)
        self._implicit: set[str] = set()  # the classes that some pod has asked for as a resource
        self._unpaid: set[str] = set()  # claims whose payer may have to change
        self._abandoned: set[str] = set()
        self._reshared: set[DeviceId] = set()
        self._overloaded: set[DeviceId] = set()  # whose shares count in proportion
        self._settled = (0, 0)  # the inventory's version, and the nodes'

    def replace(self, old: Record | None, new: Record | None) -> None:
        self.has_any |= isinstance(new, DeviceClaim | Slice | DeviceClass)
        match record := new or old:
            case DeviceClaim():
                before = self.claims.get(record.key)
                _keep(self.claims, record.key, new)
                self.clashes.replace(before, self.claims.get(record.key))
                self.holdings.show(record.key, self.claims.get(record.key))
                self._note_users(record.key)
            case Slice():
                for each in (old, new):
                    if isinstance(each, Slice):
                        self.inventory.file(each, present=each is new)
            case DeviceClass() | TaintRule():
                is_class = isinstance(record, DeviceClass)
                _keep(self.catalogue.classes if is_class else self.catalogue.rules, record.key, new)
                self.inventory.forget()
                self._is_reclassified |= is_class

    def needs(self, pod: Pod, afresh: Collection[str] = ()) -> list[Needed] | str:
        return needs_of(pod, self.claims, self.catalogue, self.holdings, afresh)

    def may_serve(self, pod: Pod) -> bool:
        """A quick test that is never wrongly false."""
        return bool(
            pod.claims or pod.extended_claim or (pod.spec.extended and self.catalogue.classes)
        )

    def counted(
        self,
        pod: Pod,
        choices: Sequence[DeviceChoice] | None = None,
        paid: Collection[str] = (),
        inherited: Collection[str] = (),
    ) -> Pod:
        """With its devices among its resources, other than those of the claims that are `paid`.

        `choices` is given for a pod that has a node. The `inherited` claims count whoever pays.
        """
        if not (self.may_serve(pod) or pod.resources.devices):
            return pod
        self._note_implicit(pod)
        needs = self.needs(pod) if choices is None else list(self._held(pod, choices))
        own = [
            each
            for each in ([] if isinstance(needs, str) else needs)
            if each.key not in paid and (each.key in inherited or self._pays_for(each.key, pod))
        ]
        resources = with_devices(pod.resources, own, self.catalogue, self.holdings)
        return pod if resources == pod.resources else replace(pod, resources=resources)

    def payers_for(self, pod: Pod) -> Iterator[tuple[str, AssignedPod]]:
        """The pod's claims that another pod counts, each with that pod."""
        for key in claim_keys(pod):
            if not self._pays_for(key, pod):
                rows = {uid: row for row, uid in self.holdings.users_of(key).items()}
                yield key, self._pods.assigned(rows[self.holdings.payer_of(key) or ""])

    def guests(self) -> Iterator[tuple[int, int]]:
        """By row: each queued pod that counts a shared claim, with each other pod that stays."""
        for key in self.holdings.shared:
            rows = {uid: row for row, uid in self.holdings.users_of(key).items()}
            payer = rows.pop(self.holdings.payer_of(key) or "")
            if self._pods.assigned(payer).standing.queue is not None and self._stays(payer):
                yield from ((payer, row) for row in rows.values() if self._stays(row))

    def review_claims(self, pod: Pod) -> None:
        """Once it terminates, other pods may have to count its claims, even pods that wait."""
        self._unpaid.update(keys := claim_keys(pod))
        self._abandoned.update(keys)

    def map_one_request(self) -> None:
        self.catalogue.maps_one = self._is_reclassified = True
        self.inventory.forget()

    def occupancy(
        self, added: Rows, removed: Rows, hidden: Rows, without: Collection[str] = ()
    ) -> Occupancy:
        """Where pods are hidden, so are the claims that are on their way out."""
        holdings, anticipating = self.holdings, self._is_anticipating or bool(len(hidden))

        def compute() -> Occupancy:
            return holdings.occupancy(
                added, removed, hidden, anticipating=anticipating, without=without
            )

        if len(added) or len(removed) or len(hidden) or without:
            return compute()
        return self._occupancies.get(
            (holdings.version, self.inventory.version, anticipating), compute
        )

    def freed_from_afar(self, removed: Rows, devices: Mask) -> dict[int, set[str]]:
        """By node: the claims on these devices that only its own `removed` pods have."""
        found: dict[int, set[str]] = {}
        leaving = set(removed.tolist())
        for key in self.holdings.claims_on(devices):
            users = self.holdings.users_of(key).keys()
            nodes = {int(self._pods.node_rows[row]) for row in users}
            if len(nodes) == 1 and leaving >= users and not self.holdings.is_kept(key):
                found.setdefault(nodes.pop(), set()).add(key)
        return found

    @contextmanager
    def anticipating(self) -> Iterator[bool]:
        """Counts as free the claims whose pods have left, and says whether there are any."""
        before, self._is_anticipating = self._is_anticipating, True
        try:
            yield bool(self.holdings.releasing)
        finally:
            self._is_anticipating = before

    def pod_added(self, row: int, *, in_transaction: bool) -> None:
        assigned = self._pods.assigned(row)
        pod, chosen = assigned.pod, {each.claim: each.given for each in device_choices(assigned)}
        if not (chosen or self.may_serve(pod)):
            return
        is_tentative = in_transaction and pod.uid not in self._absent
        self._absent.discard(pod.uid)
        self._entries[row] = entry = _Entry(claim_keys(pod), is_tentative)
        if is_tentative and chosen:
            self.tentative[row] = None
        for key in entry.keys:
            self.holdings.enter(
                key, row, pod.uid, chosen.get(key), placed=bool(self._pods.counted[row])
            )
            if not in_transaction:
                self._note_users(key)

    def pod_leaving(self, row: int, *, in_transaction: bool) -> None:
        if (entry := self._entries.pop(row, None)) is None:
            return
        pod = self._pods.assigned(row).pod
        self.tentative.pop(row, None)
        if is_absent := in_transaction and not entry.is_tentative:
            self._absent.add(pod.uid)
        for key in entry.keys:
            is_gone = bool(pod.node_name) and not in_transaction
            self.holdings.leave(key, row, is_gone=is_gone, is_absent=is_absent)
            if not in_transaction:
                self._note_users(key)

    def settle(self) -> list[Event]:
        """Works in what has changed. An event with no devices says that any may have."""
        inventory, nodes = self.inventory, self._nodes
        inventory.refresh()
        self._reshared |= self.holdings.reshared()
        freed = [inventory.row_of.get(each) for each in self.holdings.take_freed()]
        rows = tuple(row for row in freed if row is not None)
        events = [Event(Change.DEVICES, devices=rows)] if rows else []
        if inventory.version and (inventory.version, nodes.version) != self._settled:
            if inventory.version != self._settled[0]:
                events, self._have_offers_changed = [Event(Change.DEVICES)], True
                parts, spanning = cards_of(self.catalogue).parts, spanning_cards(self.catalogue)
                nodes.span({reach: int(parts[own].sum()) for reach, own in spanning.items()})
            elif (inventory.present() & (inventory.node_rows == SEVERAL_NODES)).any():
                self._have_offers_changed = True  # other nodes may now reach such a device
            named = {each.extended_resource for each in self.catalogue.classes.values()} - {""}
            changed = nodes.supply(supply_of(self.catalogue, nodes, named | self._implicit))
            events += [Event(Change.NODE_ALLOCATABLE, row) for row in changed]
            self._settled = inventory.version, nodes.version
        return events

    def take_miscounted(self) -> tuple[set[str], bool]:
        """The claims that may count differently now, and whether any other may too."""
        unpaid, self._unpaid = self._unpaid, set()
        keys = {*filter(self._choose_payer, unpaid), *self._rescaled(), *self._abandoned}
        self._abandoned.clear()
        if not self._have_offers_changed:
            return keys, False
        inventory, was_reclassified = self.inventory, self._is_reclassified
        published = np.zeros(inventory.size, np.bool_)
        published[[inventory.row_of[e] for e in inventory.published if e in inventory.row_of]] = (
            True
        )
        self._overloaded |= {e for e in inventory.published if self.holdings.shares_of(e)}
        inventory.published.clear()
        self._is_reclassified = self._have_offers_changed = False
        keys |= self.holdings.claims_on(published) if inventory.size else set()
        return keys, has_least_changed(self.catalogue) or was_reclassified

    def _held(self, pod: Pod, choices: Sequence[DeviceChoice]) -> Iterator[Needed]:
        chosen = {each.claim: each for each in choices}
        for key in dict.fromkeys([*claim_keys(pod), *chosen]):
            choice = chosen.get(key)
            given = (choice and choice.given) or self.holdings.given_to(key)
            if (source := choice or self.claims.get(key)) and (given or choice):
                # Whoever wrote the claim, each request is named after a container that asked.
                names = {e.request for e in given.results} if given else None
                asked = pod.spec.extended if key == extended_claim_of(pod) else ()
                served = (each.resource for each in asked if names is None or each.name in names)
                yield Needed(key, source.spec, given, tuple(served))

    def _note_users(self, key: str) -> None:
        """A standby chooses no payers, and must not remember every claim that ever was."""
        if self.holdings.users_of(key):
            self._unpaid.add(key)
        else:
            self._unpaid.discard(key)
        if key not in self.claims:
            self._abandoned.discard(key)

    def _stays(self, row: int) -> bool:
        return not self._pods.assigned(row).pod.terminating

    def _pays_for(self, key: str, pod: Pod) -> bool:
        """A pod that joins only terminating ones is going to."""
        if self.holdings.payer_of(key) in (None, pod.uid):
            return True
        return not (pod.terminating or any(map(self._stays, self.holdings.users_of(key))))

    def _choose_payer(self, key: str) -> bool:
        """Whether the claim has another now. Every leader must come to the same one."""
        if not (users := self.holdings.users_of(key)):
            return False
        claim, payer = self.claims.get(key), self.holdings.payer_of(key)
        places = {uid: place for place, uid in enumerate(claim.reserved if claim else ())}

        def rank(row: int) -> tuple[bool, int, bool]:
            return not self._stays(row), places.get(users[row], len(places)), users[row] != payer

        return self.holdings.charge_to(key, users[min(users, key=rank)])

    def _rescaled(self) -> Iterator[str]:
        """The claims beside which a share has come or gone, where that changes their count."""
        inventory = self.inventory
        while self._reshared:
            row = inventory.row_of.get(device := self._reshared.pop())
            is_overloaded = row is not None and load_of(inventory.device(row), self.holdings) > 1
            if is_overloaded or device in self._overloaded:
                yield from (key for key, _ in self.holdings.shares_of(device))
            (self._overloaded.add if is_overloaded else self._overloaded.discard)(device)

    def _note_implicit(self, pod: Pod) -> None:
        for each in pod.spec.extended:
            is_new = (
                each.resource.startswith(IMPLICIT_RESOURCE) and each.resource not in self._implicit
            )
            if is_new and self.catalogue.class_for(each.resource):
                self._implicit.add(each.resource)
                self.inventory.forget()


def _keep(records: dict[str, Any], key: str, new: Record | None) -> None:
    if new is None:
        del records[key]
    else:
        records[key] = new
