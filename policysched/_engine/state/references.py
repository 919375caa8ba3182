"""From the objects that pods refer to, back to those pods."""

from policysched._model import Pod, claim_keys


class Owners:
    def __init__(self) -> None:
        self._pods: dict[tuple[str, str], dict[str, None]] = {}

    def pods_of(self, namespace: str, name: str) -> list[str]:
        return list(self._pods.get((namespace, name), ()))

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
