"""What becomes of a destination between the eviction and the replacement's start."""

from policysched._engine.commit.bookkeeper import Bookkeeper
from policysched._engine.commit.terms import expiry
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.job import Jobs
from policysched._engine.state.precedence import Precedence
from policysched._engine.state.reservations import Reservation, Terms
from policysched._engine.state.stand_ins import handed_to
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.intake import Intake
from policysched._model import (
    AssignedPod,
)


class Destinations:
    def __init__(self, store: PodStore, placer: Placer, intake: Intake, books: Bookkeeper) -> None:
        self._store = store
        self._placer = placer
        self._intake = intake
        self._books = books
        self._jobs = Jobs(store)
        self._reservations = store.reservations

    def hand_over(self, uid: str) -> None:
        """A waiting pod that replaces a victim gets the destination that a stand-in has kept."""
        gang = self._store.waiting[uid].gang
        if kept := self._reservations.stand_in_for(self._store.pods[uid], gang):
            self._reservations.withdraw(kept)
            self._reservations.add(Reservation(handed_to(kept.room, uid, gang), kept.terms))
            self._store.places.note_move(uid, self._store.now)

    def resume(self, victim: AssignedPod, row: int, heir: str | None) -> None:
        """For a victim of an earlier leader's. `heir` replaces it, and is on or nominated to `row`.

        The nominations of a gang that starts again are destinations too.
        """
        reservations, expires = self._reservations, expiry(self._store, [victim])
        if heir is None:
            [stand_in] = self._jobs.afresh([victim])[1]
            node, queue = self._placer.cluster.nodes.names[row], stand_in.standing.queue
            stand_in.standing = self._store.quota.presumed(stand_in.pod, queue, node)
            room = self._placer.assigned(stand_in, row)
            self._books.adopt(Reservation(room, Terms(Precedence.of(room), expires=expires)))
        for uid, (room, terms) in list(reservations.owned_by(victim.gang or heir or "").items()):
            if not (terms.is_hold or uid in reservations.destinations):
                self._books.adopt(Reservation(room, terms._replace(expires=expires)))
                self._store.places.note_move(uid, self._store.now)

    def recheck(self) -> None:
        """After a new reservation, which may take what a job that is moving needs of a limit."""
        waiting = filter(self._store.waiting.__contains__, self._reservations.destinations)
        for job in filter(None, map(self._intake.queue.job_of, waiting)):
            self._intake.queue.wake(job.job_class)

    def expire(self) -> None:
        for uid in list(self._reservations.destinations.take_due(self._store.now)):
            self._books.release([uid])
            if uid in self._store.waiting and uid not in self._intake.backing_off:
                self._intake.add(uid)
