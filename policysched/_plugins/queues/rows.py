"""The rows of the pod table that a queue's account has, and what each counts for."""

from typing import cast

import numpy as np

from policysched._model import Cluster, Floats, Mask, View, amount_of, queue_code, split_pool
from policysched._plugins.protocols import Attempt


def asked_of(attempt: Attempt, resource: str) -> int:
    """A gang's member asks nothing for a claim that an earlier member has just been given."""
    pod, cluster = attempt.pod, attempt.cluster
    if pod.claims and attempt.gang.name and not cluster.placed(pod.uid):
        pod = cluster.devices.counted(pod)
    return amount_of(pod, resource)


def queue_amounts(cluster: Cluster, resource: str) -> Floats:
    """What each row counts for in its queue."""
    plain, pool = split_pool(resource)
    amounts = cluster.pods.numbers(("queued", plain), lambda each: amount_of(each.pod, plain))
    if pool is None:
        return amounts
    return np.where(
        cluster.pods.coded("pool", lambda e: e.standing.pool).among((pool,)), amounts, 0
    )


def pods_under(cluster: Cluster, queue: str) -> Mask:
    """Those in the queue, or in one beneath it."""
    pods, tree = cluster.pods, cluster.queues.tree
    if not tree.children(queue):
        own: Mask = pods.queue_codes() == queue_code(queue)
        return own
    first, last, _ = tree.branch(queue)
    numbers = pods.queue_names().map(tree, lambda name: tree.branch(name).first, np.intp)
    beneath: Mask = (first <= numbers) & (numbers <= last)
    return beneath


def hidden_requests(view: View, queue: str, resource: str) -> int:
    """What the pods of a queue that a view hides request."""
    if not len(view.hidden):
        return 0
    cluster, rows = view.cluster, view.hidden
    rows = rows[pods_under(cluster, queue).take(rows) & cluster.pods.counted.take(rows)]
    total = queue_amounts(cluster, resource).take(rows).sum()
    return cast(int, total.item() if total % 1 else int(total))  # see `amount_of`
