"""What the nodes were measured to be doing, as opposed to what their pods request."""

from collections.abc import Mapping

from msgspec import Struct

USAGE_RESOURCES = ("cpu", "memory")


class LoadSample(Struct, frozen=True):
    """All that is known of one metric. It replaces every earlier value of it."""

    metric: str  # one of `USAGE_RESOURCES`, or the name of a query
    is_usage: bool
    # By node: the value, and the Unix time at which it was measured. Usage is in cores or bytes.
    values: Mapping[str, tuple[float, float]]


class Load:
    def __init__(self) -> None:
        self._samples: dict[tuple[bool, str], LoadSample] = {}

    def put(self, sample: LoadSample) -> None:
        self._samples[sample.is_usage, sample.metric] = sample
