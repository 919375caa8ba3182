"""What the scheduler leaves on a pod for `explain` to read, with no write of its own.

The reason for a placement is an annotation of the Binding, which the API server copies to the pod.
A hold is the last sentence of the pod's `PodScheduled` message.
"""

import math
import re
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

import msgspec

BUNDLE_ANNOTATION = "policysched.io/bundle"
CHOICE_ANNOTATION = "policysched.io/choice"

_HOLD = re.compile(r" Its room is on node (\S+?)(?:, and will be free by (\S+) at the latest)?\.$")


class Grounds(StrEnum):
    """What can decide between nodes, besides a rule of the bundle."""

    ONLY = "only"  # no other node was feasible
    NOMINATION = "nomination"
    GANG = "gang"  # the search for the whole gang chose it
    RETRY = "retry"  # its bind had failed on the other feasible nodes
    TURN = "turn"  # the other feasible nodes were first to be offered to pods ahead of it
    ALTERNATIVE = "firstAvailable"
    KUBE_SCORE = "kube.score"
    NAME = "name"


class Choice(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    by: str  # `policy/label`, `kube.preferences`, or one of `Grounds`
    runner_up: str | None = None
    version: int = 1

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str) -> "Choice | None":
        """None for what a later release, or somebody else, has written."""
        try:
            choice = msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            return None
        return choice if choice.version == 1 else None


class Hold(NamedTuple):
    node: str
    latest_start: float = -math.inf  # if time limits make one known

    def sentence(self) -> str:
        until = ""
        if self.latest_start > -math.inf:
            until = f", and will be free by {instant(self.latest_start)} at the latest"
        return f" Its room is on node {self.node}{until}."

    @classmethod
    def told_in(cls, message: str) -> "Hold | None":
        if (found := _HOLD.search(message)) is None:
            return None
        try:
            return cls(found[1], datetime.fromisoformat(found[2] or "").timestamp())
        except ValueError:
            return cls(found[1])


def instant(seconds: float) -> str:
    """A time limit can be of any length, and a date cannot."""
    moment = datetime.fromtimestamp(min(math.ceil(seconds), 253402300799), UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
