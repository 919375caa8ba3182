"""From the objects that pods refer to, back to those pods."""

from collections import Counter

from policysched._engine.groups import Groups
from policysched._engine.state.gangs.members import tally
from policysched._model import Pod, Selecting, claim_keys


class Owners:
    def __init__(self) -> None:
        self._pods: Groups[tuple[str, str], str] = Groups()
        self._controllers: dict[tuple[str, str], Counter[str]] = {}  # their names, by parent

    def pods_of(self, namespace: str, name: str) -> list[str]:
        return self._pods.members((namespace, name))

    def pods_beneath(self, namespace: str, name: str) -> list[str]:
        """At any depth. Controllers go by name alone here, so it may give a few too many."""
        names, unvisited = {name: None}, [name]
        while unvisited:
            children = self._controllers.get((namespace, unvisited.pop()), ())
            unvisited += (new := [each for each in children if each not in names])
            names |= dict.fromkeys(new)
        return [uid for each in names for uid in self.pods_of(namespace, each)]

    def count_controller(self, record: Selecting | None, change: int) -> None:
        if record and record.parent:
            key = (record.namespace, record.parent.name)
            tally(self._controllers.setdefault(key, Counter()), record.name, change)
            if not self._controllers[key]:
                del self._controllers[key]

    def put(self, uid: str, pod: Pod | None) -> None:
        keys = ((pod.namespace, pod.owner.name),) if pod and pod.owner else None
        if keys != self._pods.keys_of(uid):
            self._pods.discard(uid)
            if keys:
                self._pods.add(uid, keys)


class Claimants:
    """The pods that devices may serve."""

    def __init__(self) -> None:
        self.pods: Groups[str, str] = Groups()  # by claim
        self.changed: dict[str, None] = {}  # pods, until the cycle has gone over them

    def put(self, uid: str, pod: Pod | None) -> None:
        is_claimant = pod and (pod.claims or pod.spec.extended) and not pod.finished
        keys = tuple(dict.fromkeys(claim_keys(pod))) if pod and is_claimant else None
        if keys == (old := self.pods.keys_of(uid)):
            return
        self.pods.discard(uid)
        for key in old or ():
            self.claim_changed(key)  # another pod may now be the one that counts it
        self.changed.pop(uid, None)
        if keys is not None:
            self.pods.add(uid, keys)

    def is_shared(self, key: str) -> bool:
        return self.pods.size_of(key) > 1

    def claim_changed(self, key: str) -> None:
        self.changed.update(dict.fromkeys(self.pods.members(key)))
