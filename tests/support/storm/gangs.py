"""What a storm has done to each gang, and so whether it may end partly bound.

A fault alone is no excuse while the gang has its members: the scheduler must repair it. It is
excused only if the very room that the fault left empty is then lost in a way that the scheduler
cannot prevent, and only until the scheduler has placed the whole gang again.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


class Fault(StrEnum):
    DELETED = "member deleted"
    REFUSED = "bind refused"
    CRASH = "bind lost in a crash"
    VOLUME = "volume not bound"


class Loss(StrEnum):
    NODE_REMOVED = "node removed"
    NODE_CLOSED = "node closed by a reload"
    HIGHER_PRIORITY = "room taken by a higher priority"
    OTHER_REPAIR = "room taken to repair another gang"
    VOLUME_DELETED = "volume deleted with it"
    REPLACEMENT_UNSEEN = "room taken before its replacement was seen"


class Vacancy(NamedTuple):
    """The room that a member had, or had been given, when a fault struck it."""

    node: str
    fault: Fault


@dataclass
class GangHistory:
    name: str
    minimum: int
    cpu: int
    priority: int
    in_one_rack: bool
    with_claims: bool
    placed_on: dict[str, str] = field(default_factory=dict)  # by UID, from the engine's decisions
    vacancies: dict[str, Vacancy] = field(default_factory=dict)  # by UID
    lost_room: str | None = None
    unreplaced: int = 0  # members that the storm deleted for good
    deleted: int = 0
    evicted: int = 0
    eviction_cut_short: bool = False
    repairs: set[Fault] = field(default_factory=set)

    @property
    def is_broken(self):
        return 0 < len(self.placed_on) < self.minimum

    def strike(self, uid, fault):
        """A refused member that is then deleted has a place kept for it no longer."""
        self.deleted += fault is Fault.DELETED
        earlier = self.vacancies.get(uid)
        node = self.placed_on.pop(uid, earlier and earlier.node)
        if fault is Fault.REFUSED and len(self.placed_on) >= self.minimum:
            return  # the gang is whole without it, so it is owed no place
        if node:
            self.vacancies[uid] = Vacancy(node, fault)
            if fault is Fault.DELETED and self.with_claims:
                self.lose(node, Loss.VOLUME_DELETED)

    def vacancies_on(self, node):
        return [each for each in self.vacancies.values() if each.node == node]

    def lose(self, node, loss):
        for vacancy in self.vacancies_on(node):
            self.lost_room = self.lost_room or f"{vacancy.fault}, then {loss}"

    def place(self, nodes_by_uid, existing):
        """The engine may place members that it does not yet know to be deleted."""
        was_broken = self.is_broken
        self.placed_on |= nodes_by_uid
        gone = [uid for uid in nodes_by_uid if uid not in existing]
        if len(self.placed_on) - len(gone) >= self.minimum:
            if was_broken:
                self.repairs |= {each.fault for each in self.vacancies.values()}
            self.vacancies, self.lost_room = {}, None
        for uid in gone:
            self.strike(uid, Fault.DELETED)

    def must_keep_its_room(self):
        """Whether nothing has happened to it but binds that failed, which the engine knows of."""
        faults = {each.fault for each in self.vacancies.values()}
        untouched = not self.lost_room and not self.evicted
        return self.is_broken and untouched and faults <= {Fault.REFUSED, Fault.CRASH}

    def excuse(self, size):
        """Why this gang, which now has `size` members, may be partly bound. None if it may not."""
        if self.evicted and self.eviction_cut_short:
            return "eviction cut short"
        if size < self.minimum <= size + self.unreplaced:
            return "member deleted, and not replaced"
        return self.lost_room
