"""A recorded trace is JSON Lines: a header, then one entry a line. Times are Unix seconds.

Each line stands alone, so a file that was cut off loses only its last one.
"""

from datetime import UTC, datetime

from msgspec import Raw, Struct

API_VERSION, KIND = "policysched.io/v2", "Trace"
FIRST_VERSION = "policysched.io/v1"  # it has no suspensions, and knows a gang by its name alone


class Header(Struct, rename="camel"):
    api_version: str
    kind: str
    started_at: datetime


def header(now: float) -> Header:
    return Header(API_VERSION, KIND, datetime.fromtimestamp(now, UTC))


class _Entry(Struct, tag_field="event", tag=str.lower, omit_defaults=True, gc=False):
    at: float


class Seen(_Entry):
    """An object as a snapshot would have it. A pod is seen again only while it has no node."""

    kind: str
    object: Raw
    grace: float | None = None  # a pod's terminationGracePeriodSeconds
    suspended: bool = False  # a workload, by anyone but a scheduler that evicts it


class Deleted(_Entry):
    """Of any kind but Pod."""

    kind: str
    key: str


class Bound(_Entry):
    uid: str
    node: str


class Ended(_Entry):
    """The pod has finished, or is gone."""

    uid: str
    preempted: bool = False


class Gap(_Entry):
    """The pods were listed again, so some may have come and gone unseen."""


class Tick(_Entry):
    """The recorder was still running."""


Entry = Seen | Deleted | Bound | Ended | Gap | Tick
