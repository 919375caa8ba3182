"""Finds the nominees whose room has gone to a job that outranks them.

Queues do not rank all jobs in one line. A third nominee on the node may have to leave room for both
the old nominee and the new, conclude that its own room is lost, and evict a second time.
"""

from collections.abc import Iterator

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import may_evict
from policysched._model import View


def overtaken_beside(placer: Placer, jobs: Jobs, pending: PendingPod) -> Iterator[Job]:
    """On the nodes to which a pod is nominated. The caller withdraws each before the next."""
    cluster, nominator = placer.cluster, placer.nominator
    if not (pending.cleared_nodes and cluster.queues.in_use()):
        return
    uids = {uid for node in pending.cleared_nodes for uid in nominator.on_node(node)}
    nominees = [each for each in map(nominator.get, sorted(uids)) if each and not each.is_hold]
    ranks = {each.precedence for each in nominees}
    outranked = [
        each.assigned.pod.uid
        for each in nominees
        if any(may_evict(rank, each.precedence) for rank in ranks)
    ]
    if pending.nominees.intersection(outranked):  # the room that is lost may be its own
        return
    if not pending.precedence.borrowing:
        # A borrower's room may also have gone to a pod that is placed by now.
        borrowers = [each.assigned.pod.uid for each in nominees if each.precedence.borrowing]
        outranked += [uid for uid in borrowers if uid not in pending.nominees]
    found = map(jobs.of_pod, outranked)
    for job in {job.name: job for job in found}.values():
        assignments = [
            (member, row)
            for member in jobs.members(job)
            if (row := cluster.nodes.row_of.get(member.nominated_node)) is not None
        ]
        leaving = np.flatnonzero(cluster.pods.counted & (cluster.pods.leaving() > 0))
        if not placer.would_fit(assignments, View(cluster, hidden=leaving)):
            yield job
