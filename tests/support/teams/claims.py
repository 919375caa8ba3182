"""Whether a job for which pods were evicted gets the room, or loses it for a good reason."""

from dataclasses import dataclass

from tests.support.teams.model import layout_of, without
from tests.support.teams.promises import require


@dataclass
class Claim:
    placed: dict
    excuse: str | None = None


class Claims:
    def __init__(self, site, holds, seen):
        self.site, self.holds, self.seen = site, holds, seen
        self._open = {}

    def open(self, placed):
        first = next(iter(placed))
        key = first.gang if len(placed) > 1 else first.uid
        if earlier := self._open.get(key):
            self._note_holders(earlier)
            self._lose(earlier, "evicts again")
        self._open[key] = Claim(placed)

    def bind(self, placed):
        self._note_rival(placed)
        for key in {name for each in placed for name in (each.uid, each.gang)} & self._open.keys():
            del self._open[key]
            self.seen["5 got its room"] += 1

    def nominate(self, nominations):
        for pod, node in nominations.items():
            if node and (job := self.site.waiting_job(pod, nominations)):
                placed = {each: nominations.get(each, each.nominated) for each in job}
                if all(placed.values()):
                    self._note_rival(placed)
            elif not node:
                for claim in self._open.values():
                    if pod in claim.placed:
                        self._note_holders(claim)

    def excuse_all(self, why):
        for claim in self._open.values():
            claim.excuse = why

    def close_all(self):
        for claim in self._open.values():
            self._lose(claim, "never got its room")
        self._open.clear()

    def _note_rival(self, placed):
        site, rival = self.site, next(iter(placed))
        for claim in self._open.values():
            first = next(iter(claim.placed))
            if first in placed or (first.gang and first.gang == rival.gang):
                continue
            # A hold, like a nomination, uses up its queue's guarantee.
            beside = self.holds.layout_beside([first]) | layout_of(site.nominees(but=claim.placed))
            is_on_its_nodes = set(placed.values()) & set(claim.placed.values())
            if is_on_its_nodes and self.holds.could_pass(
                placed, claim.placed, without(beside, placed)
            ):
                claim.excuse = "its room went to a job that could evict it"
            elif first.queue and first.queue == rival.queue and rival.priority > first.priority:
                claim.excuse = "more urgent work of its queue came first"

    def _note_holders(self, claim):
        """A hold is announced to nobody, so it is looked for when a claim is lost."""
        for holder in self.holds.jobs_beside(list(claim.placed)):
            for placed in self.site.placements(holder):
                self._note_rival(placed)

    def _lose(self, claim, how):
        if any(each.uid not in self.site.pods for each in claim.placed):
            claim.excuse = "it was deleted"
        require(5, claim.excuse, claim.placed, how)
        self.seen[f"excused: {claim.excuse}"] += 1
