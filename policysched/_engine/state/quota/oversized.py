"""Pods that an in-place resize has taken past their queue's limit, which no scheduler is asked."""

from collections import deque

from policysched._engine.decisions import Notice
from policysched._model import AssignedPod, Pod, Queues
from policysched._plugins import show_resource


class Oversized:
    def __init__(self, queues: Queues) -> None:
        self.notices: deque[Notice] = deque(maxlen=1000)  # a standby takes none
        self._queues = queues
        self._grown: dict[str, dict[str, str]] = {}  # by queue and UID: the resource

    def judge(self, old: AssignedPod, pod: Pod) -> bool:
        """Whether a placed pod is oversized, given its new copy."""
        if (queue := old.standing.queue) is None:
            return False
        is_resized = (
            pod.resources != old.pod.resources and pod.spec.resources != old.pod.spec.resources
        )
        path = self._queues.tree.path(queue)
        for name in path if is_resized else ():
            self._judge_in(name, old, pod)
        return any(pod.uid in self._grown.get(name, ()) for name in path)

    def _judge_in(self, name: str, old: AssignedPod, pod: Pod) -> None:
        queues = self._queues
        before, after = (
            queues.charge(queues.amounts_of(e), old.standing.pool) for e in (old.pod, pod)
        )
        for resource, limit in spec.limit.items() if (spec := queues.spec(name)) else ():
            growth = after.get(resource, 0) - before.get(resource, 0)
            if growth > 0 and (total := queues.requested(name, resource) + growth) > limit:
                self._grown.setdefault(name, {})[pod.uid] = resource
                message = (
                    f"Its resize takes queue {name} to {show_resource(total, resource)} of its "
                    f"limit of {show_resource(limit, resource)} {resource}, "
                    "so it is the first pod of that queue to be evicted"
                )
                self.notices.append(Notice(pod, "ResizedPastLimit", message))
                return

    def take_forgiven(self, name: str) -> list[str]:
        """The pods of a queue that is within its limit again."""
        if not (grown := self._grown.pop(name, None)):
            return []
        spec = self._queues.spec(name)
        limits = spec.limit.items() if spec else ()
        over = {each for each, limit in limits if self._queues.requested(name, each) > limit}
        if still := {uid: resource for uid, resource in grown.items() if resource in over}:
            self._grown[name] = still
        return [uid for uid in grown if uid not in still]
