"""`kube.volumes`."""

from collections.abc import Sequence

from policysched.model._changes import Change, Event
from policysched.model._cluster import Cluster
from policysched.model._pod import Pod
from policysched.plugins._attempt import Attempt
from policysched.plugins._protocols import Verdict


class Volumes:
    name = "volumes"
    wakes_on: frozenset[Change] = frozenset()

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        if not attempt.pod.mounts:
            return ()
        return (Verdict(False, "persistent volumes are not supported"),)

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        return False
