"""What the scheduler leaves on a pod for `explain` to read, with no write of its own.

The reason for a placement is an annotation of the Binding, which the API server copies to the pod.
A hold is an annotation that goes with the patch of the pod's `PodScheduled` condition.
"""

import math
from datetime import UTC, datetime
from enum import StrEnum
from typing import Self

import msgspec

BUNDLE_ANNOTATION = "policysched.io/bundle"
CHOICE_ANNOTATION = "policysched.io/choice"
HOLD_ANNOTATION = "policysched.io/hold"

_LAST_SECOND = 253402300799  # of the year 9999


class Grounds(StrEnum):
    """What can decide between nodes, besides a rule of the bundle."""

    ONLY = "only"  # no other node was feasible
    NOMINATION = "nomination"
    GANG = "gang"  # the search for the whole gang chose it
    RETRY = "retry"  # its bind had failed on the other feasible nodes
    TURN = "turn"  # the other feasible nodes were first to be offered to pods ahead of it
    POOL = "pool"  # it stands better with its queue there than on the other feasible nodes
    ALTERNATIVE = "firstAvailable"
    KUBE_SCORE = "kube.score"
    NAME = "name"


class _Remark(msgspec.Struct, frozen=True, gc=False, rename="camel", kw_only=True):
    version: int = 1

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str) -> Self | None:
        """None for what a later release, or somebody else, has written."""
        try:
            remark = msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            return None
        return remark if remark.version == 1 else None


class Choice(_Remark, frozen=True):
    by: str  # `policy/label`, `kube.preferences`, or one of `Grounds`
    runner_up: str | None = None


class Hold(_Remark, frozen=True):
    node: str
    latest_start: int | None = None  # in Unix seconds, if time limits make one known

    @classmethod
    def on(cls, node: str, latest_start: float) -> Self:
        return cls(node, math.ceil(min(latest_start, _LAST_SECOND)) if latest_start > 0 else None)

    def sentence(self) -> str:
        until = ""
        if self.latest_start is not None:
            until = f", and will be free by {instant(self.latest_start)} at the latest"
        return f" Its room is on node {self.node}{until}."


def instant(seconds: float) -> str:
    """A time limit can be of any length, and a date cannot."""
    moment = datetime.fromtimestamp(min(math.ceil(seconds), _LAST_SECOND), UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
