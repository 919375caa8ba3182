"""From the objects that pods refer to, back to those pods."""

from collections import Counter

from policysched._engine.state.gangs.members import tally
from policysched._model import Pod, Selecting, claim_keys


class Owners:
    def __init__(self) -> None:
        self._pods: dict[tuple[str, str], dict[str, None]] = {}
        self._controllers: dict[tuple[str, str], Counter[str]] = {}  # their names, by parent

    def pods_of(self, namespace: str, name: str) -> list[str]:
        return list(self._pods.get((namespace, name), ()))

    def pods_beneath(self, namespace: str, name: str) -> list[str]:
        """At any depth. Controllers go by name alone here, so it may give a few too many."""
        names, unvisited = {name: None}, [name]
        while unvisited:
            children = self._controllers.get((namespace, unvisited.pop()), ())
            unvisited += (new := [each for each in children if each not in names])
            names |= dict.fromkeys(new)
        return [uid for each in names for uid in self._pods.get((namespace, each), ())]

    def count_controller(self, record: Selecting | None, change: int) -> None:
        if record and record.parent:
            key = (record.namespace, record.parent.name)
            tally(self._controllers.setdefault(key, Counter()), record.name, change)
            if not self._controllers[key]:
                del self._controllers[key]

    def replace(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.owner and not (new and new.owner == old.owner):
            key = (old.namespace, old.owner.name)
            del self._pods[key][old.uid]
            if not self._pods[key]:
                del self._pods[key]
        if new and new.owner:
            self._pods.setdefault((new.namespace, new.owner.name), {})[new.uid] = None


class Claimants:
    """The pods that devices may serve."""

    def __init__(self) -> None:
        self.claims: dict[str, list[str]] = {}  # by pod
        self.changed: dict[str, None] = {}  # pods, until the cycle has gone over them
        self._pods: dict[str, dict[str, None]] = {}  # by claim

    def put(self, uid: str, pod: Pod | None) -> None:
        is_claimant = pod and (pod.claims or pod.spec.extended) and not pod.finished
        keys = claim_keys(pod) if pod and is_claimant else None
        if keys == self.claims.get(uid):
            return
        for key in self.claims.pop(uid, ()):
            del self._pods[key][uid]
            self.claim_changed(key)  # another pod may now be the one that counts it
            if not self._pods[key]:
                del self._pods[key]
        self.changed.pop(uid, None)
        if keys is not None:
            self.claims[uid] = keys
            for key in keys:
                self._pods.setdefault(key, {})[uid] = None

    def is_shared(self, key: str) -> bool:
        return len(self._pods.get(key, ())) > 1

    def claim_changed(self, key: str) -> None:
        self.changed.update(self._pods.get(key, {}))
