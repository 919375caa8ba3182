"""From a job and the members that are to be tried, to what the search is asked."""

from collections import Counter
from collections.abc import Iterator, Sequence

from policysched._engine.planning.search.backtracking import Request
from policysched._engine.planning.search.domains import Siblings, Tie
from policysched._engine.state.gangs.markers import Membership
from policysched._engine.state.job import Job
from policysched._engine.state.pending import PendingPod
from policysched._model import Cluster


def request_for(cluster: Cluster, job: Job, members: Sequence[PendingPod]) -> Request:
    """A member that cannot be read is left out."""
    gang, status = job.gang, job.status
    members = [each for each in members if not each.pod.problem]
    if gang is None or status is None:
        return Request(members, 1)
    nodes: dict[Tie, list[str]] = {}
    for uid, member in gang.placed.items():
        if assigned := cluster.placed(uid):
            for tie in _ties_of(member.membership):
                nodes.setdefault(tie, []).append(assigned.node)
    if status.missing:
        return Request(members, status.missing, Siblings(nodes), status.roles_missing)
    following: Counter[Tie] = Counter()
    may_spread = any(len(each.within) > 1 for each in members)
    if may_spread or any(tie not in nodes for each in members for tie in _ties_of(each)):
        others = (each for uid, each in gang.waiting.items() if uid != members[0].pod.uid)
        following.update(tie for each in others for tie in _ties_of(each.membership))
    return Request(members, 1, Siblings(nodes, following))


def _ties_of(member: Membership | PendingPod) -> Iterator[Tie]:
    return filter(None, (member.within, member.subgroup))
