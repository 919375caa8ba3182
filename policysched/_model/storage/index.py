"""The cluster's storage, indexed so that no decision walks over volumes, pods or nodes."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import TypeVar

from policysched._model.objects.pod import Pod
from policysched._model.objects.records import Record
from policysched._model.storage.mounts import CSI_DRIVER_OF, Handle, VolumeChoice, claim_keys
from policysched._model.storage.objects import (
    Attachment,
    Capacity,
    Claim,
    Driver,
    NodeDrivers,
    StorageClass,
    Volume,
)
from policysched._model.storage.pools import Pool, Stock
from policysched._model.tables.columns import Index
from policysched._model.tables.links import Links
from policysched._model.tables.nodes import NodeTable
from policysched._model.tables.pods import AssignedPod, PodTable

R = TypeVar("R", bound=Record)


def claims_of(pod: Pod) -> list[str]:
    return claim_keys(pod.namespace, pod.name, pod.mounts)


def choices_of(assigned: AssignedPod) -> tuple[VolumeChoice, ...]:
    return tuple(each for each in assigned.allocations if isinstance(each, VolumeChoice))


class Storage:
    """A CSINode or an attachment holds its node's row, as a pod does."""

    def __init__(self, nodes: NodeTable, pods: PodTable) -> None:
        self.claims: dict[str, Claim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.drivers: dict[str, Driver] = {}
        self.free_volumes: dict[str, Pool[Volume]] = {}  # by class
        self.capacities: dict[str, Pool[Capacity]] = {}  # by class
        self.limits: dict[str, Links] = {}  # by driver: node row to count
        self.attached: dict[str, Links] = {}  # by driver: node row to handle
        self.installed = Index()  # the node rows, by driver
        self.migrated = Index()  # the node rows, by in-tree plugin
        self.users = Index()  # the pod rows, by claim and by lock on an inline disk
        self.chosen = Links()  # pod row to the name of a volume chosen for it
        self._nodes = nodes
        self._pods = pods
        self._choices: dict[str, dict[int, VolumeChoice]] = {}  # by claim, of placed pods only
        self._earmarked: dict[str, dict[str, Volume]] = {}  # by the claim that they name
        self._claims_on: dict[str, dict[str, Claim]] = {}  # by the volume that they name
        self._attachments_of: dict[str, dict[str, Attachment]] = {}  # likewise
        self._mounted: defaultdict[str, Links] = defaultdict(Links)
        self._drivers_in: dict[int, set[str]] = {}  # for every pod row with mounts
        self._stale_rows: set[int] = set()

    def choice_for(self, claim: Claim) -> VolumeChoice | None:
        return next(iter(self._choices.get(claim.key, {}).values()), None)

    def earmarked_for(self, claim: Claim) -> Volume | None:
        """A volume whose claimRef names the claim already."""
        named = self._earmarked.get(claim.key, {}).values()
        usable = (each for each in named if each.is_for(claim) and each.can_hold(claim.want))
        return min(usable, key=lambda each: (each.size, each.name), default=None)

    def is_used_by_others(self, claim_key: str, uid: str) -> bool:
        rows = self.users.rows(claim_key).tolist()
        return any(self._pods.assigned(row).pod.uid != uid for row in rows)

    def is_attached(self, attachment: Attachment) -> bool:
        return attachment.key in self._attachments_of.get(attachment.volume_name, ())

    def handle_of(self, claim: Claim) -> Handle | None:
        if volume := self.volumes.get(claim.volume_name):
            return volume.handle
        if storage_class := self.classes.get(claim.storage_class):
            driver = CSI_DRIVER_OF.get(storage_class.provisioner, storage_class.provisioner)
            return Handle(driver, f"claim {claim.key}")
        return None

    def handles_of(self, pod: Pod) -> dict[str, set[str]]:
        """The pod's attachable volumes, by driver."""
        claims = filter(None, map(self.claims.get, claims_of(pod)))
        handles = [*map(self.handle_of, claims), *(mount.migrated() for mount in pod.mounts)]
        by_driver: dict[str, set[str]] = {}
        for driver, name in filter(None, handles):
            by_driver.setdefault(driver, set()).add(name)
        return by_driver

    def mounted(self, driver: str) -> Links:
        """Pod row to handle. Brought up to date only here, as most clusters never ask."""
        while self._stale_rows:
            row = self._stale_rows.pop()
            self._unmount(row)
            handles = self.handles_of(self._pods.assigned(row).pod)
            self._drivers_in[row] = set(handles)
            for each, names in handles.items():
                self._mounted[each].add(row, row, names)
        return self._mounted.get(driver) or Links()

    def pod_added(self, row: int) -> None:
        assigned = self._pods.assigned(row)
        for use in _uses(assigned.pod):
            self.users.add(use, row)
        self._drivers_in[row] = set()
        self._stale_rows.add(row)
        choices = choices_of(assigned)
        self.chosen.add(row, row, (choice.volume for choice in choices if choice.volume))
        for choice in choices if self._pods.counted[row] else ():
            self._choices.setdefault(choice.claim, {})[row] = choice

    def pod_leaving(self, row: int) -> None:
        assigned = self._pods.assigned(row)
        for use in _uses(assigned.pod):
            self.users.discard(use, row)
        self._unmount(row)
        del self._drivers_in[row]
        self._stale_rows.discard(row)
        self.chosen.discard(row)
        for choice in choices_of(assigned) if self._pods.counted[row] else ():
            del self._choices[choice.claim][row]
            if not self._choices[choice.claim]:
                del self._choices[choice.claim]

    def replace(self, old: Record | None, new: Record | None) -> None:
        if old is not None:
            self._file(old, present=False)
        if new is not None:
            self._file(new, present=True)

    def _file(self, record: Record, *, present: bool) -> None:
        match record:
            case Claim():
                _keep(self.claims, record, present)
                _keep_under(self._claims_on, record.volume_name, record, present)
                self._stale_rows.update(self.users.rows(record.key).tolist())
            case Volume():
                self._file_volume(record, present)
            case StorageClass():
                _keep(self.classes, record, present)
                self._stale_rows.update(self._drivers_in)
            case Driver():
                _keep(self.drivers, record, present)
            case Capacity():
                _update_pool(self.capacities, record.storage_class, record, present)
            case NodeDrivers():
                self._file_node_drivers(record, present)
            case Attachment():
                self._node_row(record.node, present)
                _keep_under(self._attachments_of, record.volume_name, record, present)
                self._attach(record, present)

    def _file_volume(self, volume: Volume, present: bool) -> None:
        _keep(self.volumes, volume, present)
        _keep_under(self._earmarked, volume.claim, volume, present)
        if volume.free:
            _update_pool(self.free_volumes, volume.format.storage_class, volume, present)
        for key in self._claims_on.get(volume.name, ()):
            self._stale_rows.update(self.users.rows(key).tolist())
        for attachment in self._attachments_of.get(volume.name, {}).values():
            self._attach(attachment, present)

    def _file_node_drivers(self, drivers: NodeDrivers, present: bool) -> None:
        row = self._node_row(drivers.name, present)
        for driver, count in drivers.limits.items():
            _link(self.limits, driver, drivers.name, row, count if present else None)
        for driver in drivers.installed:
            (self.installed.add if present else self.installed.discard)(driver, row)
        for plugin in drivers.migrated:
            (self.migrated.add if present else self.migrated.discard)(plugin, row)

    def _attach(self, attachment: Attachment, present: bool) -> None:
        volume = self.volumes.get(attachment.volume_name) if present else None
        name = volume.handle.name if volume and volume.handle and not volume.in_tree else None
        row = self._nodes.row_of.get(attachment.node, -1)
        _link(self.attached, attachment.driver, attachment.name, row, name)

    def _node_row(self, name: str, present: bool) -> int:
        if present:
            return self._nodes.hold_row(name)
        row = self._nodes.row_of[name]
        self._nodes.release_row(row)
        return row

    def _unmount(self, row: int) -> None:
        for driver in self._drivers_in[row]:
            self._mounted[driver].discard(row)
            if not self._mounted[driver]:
                del self._mounted[driver]


def _uses(pod: Pod) -> Iterator[Hashable]:
    yield from claims_of(pod)
    for mount in pod.mounts:
        yield from mount.disk_locks()


def _keep(records: dict[str, R], record: R, present: bool) -> None:
    if present:
        records[record.key] = record
    else:
        del records[record.key]


def _keep_under(groups: dict[str, dict[str, R]], group: str, record: R, present: bool) -> None:
    if group:
        _keep(groups.setdefault(group, {}), record, present)
        if not groups[group]:
            del groups[group]


def _update_pool(pools: dict[str, Pool[Stock]], name: str, item: Stock, present: bool) -> None:
    if present:
        if name not in pools:
            pools[name] = Pool()
        pools[name].add(item)
    else:
        pools[name].remove(item)
        if not pools[name]:
            del pools[name]


def _link(
    tables: dict[str, Links], name: str, owner: str, row: int, value: int | str | None
) -> None:
    """A value of None takes the owner's link away."""
    links = tables.setdefault(name, Links())
    links.discard(owner)
    if value is not None:
        links.add(owner, row, (value,))
    elif not links:
        del tables[name]
