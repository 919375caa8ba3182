"""Says so when a pod that we have bound has a device that another claim has too."""

import logging
from collections.abc import Container, Mapping

from policysched._engine import Engine, Notice
from policysched._live.feeds.signals import Signals
from policysched._live.writers.reporter import Reporter
from policysched._model import Clash, DeviceClaim

log = logging.getLogger(__name__)


def describe_clash(key: str, clash: Clash, claims: Mapping[str, DeviceClaim]) -> str:
    """A claim of another namespace is given by its UID."""
    (namespace, _, name), rival = key.partition("/"), claims[clash.rival]
    other = f'"{rival.name}"' if rival.namespace == namespace else f"with the UID {rival.uid}"
    return f'resourceclaim {other} also holds device {clash.device} of resourceclaim "{name}"'


class ClashReporter:
    def __init__(
        self, engine: Engine, reporter: Reporter, signals: Signals, withheld: Container[str]
    ) -> None:
        self._cluster = engine.cluster
        self._reporter = reporter
        self._signals = signals
        self._withheld = withheld  # the pods that can still give way
        self._told: set[tuple[str, str]] = set()  # a claim, and a pod's UID

    def review(self) -> int:
        """Returns the number of such claims."""
        devices, affected = self._cluster.devices, set[tuple[str, str]]()
        for key, clash in devices.clashes.current(devices.claims).items():
            self._signals.changed(DeviceClaim.KIND, key)  # a bind may be waiting for its driver
            for uid in devices.holdings.users_of(key).values():
                placed = self._cluster.placed(uid)
                if placed and placed.is_ours and uid not in self._withheld:
                    affected.add((key, uid))
                    if (key, uid) not in self._told:
                        message = describe_clash(key, clash, devices.claims)
                        log.warning("pod %s: %s", placed.pod.full_name, message)
                        self._reporter.warn(Notice(placed.pod, "DeviceClash", message))
        self._told = affected
        return len({key for key, _ in affected})
