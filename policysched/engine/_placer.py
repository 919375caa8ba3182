"""Where one pod can go, where it should, and putting it there."""

from collections.abc import Iterable, Sequence

from policysched.engine._applicant import Applicant
from policysched.engine._promises import Promises
from policysched.engine._ranking import best_node
from policysched.engine._settings import Settings
from policysched.model._changes import Event
from policysched.model._cluster import Cluster
from policysched.model._columns import Mask
from policysched.model._mounts import Choice
from policysched.model._pod_table import Resident
from policysched.model._view import View
from policysched.plugins._protocols import Filter
from policysched.plugins._verdicts import passing
from policysched.plugins._volume_binding import choose_volumes

Seat = tuple[Applicant, int]  # a pod and its node's row


class Placer:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self.cluster = cluster
        self.promises = Promises(cluster)
        self.actual = View(cluster)
        self._node_selector = settings.node_selector

    def candidates(self) -> Mask:
        """The nodes that this instance may use."""
        nodes, selector = self.cluster.nodes, self._node_selector
        return nodes.present if selector is None else nodes.selected_by(selector)

    def feasible(
        self,
        applicant: Applicant,
        view: View | None = None,
        among: Mask | None = None,
        filters: Sequence[Filter] | None = None,
    ) -> Mask:
        """A node must do both if the promises made of it are kept and if they are not."""
        view = view or self.actual
        filters = applicant.rules.filters if filters is None else filters
        mask = passing(applicant.attempt(view), filters, self.candidates())
        if among is not None:
            mask &= among
        promised = self.promises.binding_on(applicant)
        if len(promised):
            mask = passing(applicant.attempt(view.adding(promised)), filters, mask)
        return mask

    def best(self, applicant: Applicant, feasible: Mask) -> int:
        nominated = self.cluster.nodes.row_of.get(applicant.nominated_node)
        if nominated is not None and feasible[nominated]:
            return nominated
        return best_node(applicant.attempt(self.actual), applicant.rules, feasible)

    def resident(self, applicant: Applicant, row: int) -> Resident:
        pod, volumes = applicant.pod, tuple[Choice, ...]()
        if pod.mounts:
            volumes = choose_volumes(
                pod, self.actual.adding(self.promises.binding_on(applicant)), row
            )
        return Resident(pod, self.cluster.nodes.names[row], applicant.gang.name, volumes)

    def place(self, applicant: Applicant, row: int) -> Event:
        return self.cluster.place(self.resident(applicant, row))

    def would_fit(
        self, seats: Iterable[Seat], view: View | None = None, without: Iterable[str] = ()
    ) -> bool:
        """Whether each pod in turn passes every filter on its node, with some pods gone."""
        with self.cluster.transaction():
            for uid in without:
                self.cluster.unplace(uid)
            for applicant, row in seats:
                if not self.feasible(applicant, view)[row]:
                    return False
                self.place(applicant, row)
            return True
